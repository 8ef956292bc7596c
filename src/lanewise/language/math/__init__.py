"""Mathematical functions of real and complex numbers."""
