"""What is only there to make XLA quick, and to know the device."""
