"""What a method consists of: its code, its recipes and its trainer class."""
