"""Training the 3D face model, and the simulated scans that the shipped one is trained on."""
