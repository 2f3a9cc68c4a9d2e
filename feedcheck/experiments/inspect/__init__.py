"""`feedcheck inspect`: describes a dataset and its mount, and changes neither."""
