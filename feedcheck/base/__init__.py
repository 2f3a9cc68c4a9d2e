"""What every other folder uses: errors, units, options, text files, progress and answers."""
