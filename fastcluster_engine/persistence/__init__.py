"""What is written to files beside a model, and how."""
