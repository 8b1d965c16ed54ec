"""A module for each operation, with its public function."""
