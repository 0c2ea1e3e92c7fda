"""Training classifiers on radiomics features."""
