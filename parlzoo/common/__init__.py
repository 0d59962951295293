"""What every layer may use: types, spaces, trees of arrays, files and the process."""
