"""What Krivokuća Hahn and Marcel report, on Mobio, for their two systems. Lists run over overlaps 0 to 4."""

SYSTEMS = ("Facenet", "Idiap")
OVERLAPS = (0, 1, 2, 3, 4)

# Table 1: TMR in percent at FMR 0.01%, 0.1% and 1%, in the normal scenario.
BASELINE_TMR = {"Facenet": (98.87, 99.62, 99.87), "Idiap": (98.80, 99.60, 99.85)}
TMR = {
    "Facenet": [
        (89.39, 96.70, 99.45),
        (95.69, 98.88, 99.79),
        (98.47, 99.59, 99.85),
        (99.05, 99.78, 99.87),
        (99.59, 99.87, 99.87),
    ],
    "Idiap": [
        (91.54, 96.98, 99.69),
        (93.15, 97.82, 99.74),
        (93.86, 98.76, 99.88),
        (98.86, 99.78, 99.93),
        (99.66, 99.85, 99.95),
    ],
}

# Table 3: inversion success at the same three thresholds.
INVERSION = {
    "Facenet": [(0, 0, 0), (0, 0, 0.01), (0, 0.01, 0.08), (0.05, 0.15, 0.52), (0.95, 0.95, 0.95)],
    "Idiap": [(0, 0, 0), (0, 0, 0.01), (0, 0.01, 0.05), (0.02, 0.15, 0.49), (0.96, 0.96, 0.97)],
}

# Tables 4 and 5: Dsys.
DSYS = {
    "naive": {"Facenet": [0.14, 0.15, 0.15, 0.15, 0.16], "Idiap": [0.09, 0.10, 0.10, 0.11, 0.12]},
    "strict": {"Facenet": [0.03, 0.04, 0.03, 0.04, 0.03], "Idiap": [0.03, 0.02, 0.02, 0.01, 0.01]},
}
