"""What a synthesized dataset teaches a student, on real test rows."""
