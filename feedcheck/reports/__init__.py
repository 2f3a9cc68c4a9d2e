"""How results are shown: in the terminal, as plots and pages, as JUnit, and as the exports of a plan."""
