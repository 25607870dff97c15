"""The experiments of GFT-GCN (Felouat, Wang and Echizen), on people whom no stage has seen."""
