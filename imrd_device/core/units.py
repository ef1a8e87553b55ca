"""Physical constants and the few conversions from SI."""

GAMMA_HZ_PER_T = 42.57747892e6
ML_PER_M3 = 1e6
US_PER_S = 1e6
MS_PER_S = 1e3
