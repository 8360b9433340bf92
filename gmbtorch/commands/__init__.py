"""What the commands share: files, options and console output."""
