"""The model file: its container, its schema and the migrations."""
