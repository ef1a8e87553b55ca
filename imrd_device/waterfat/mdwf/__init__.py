"""MDWF-Net (Meneses 2023): the network, its training and its use."""
