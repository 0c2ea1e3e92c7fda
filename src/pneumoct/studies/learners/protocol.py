"""The fixed numbers of a feature model's training, which its methods paragraph states too."""

INNER_FOLDS = 3
EARLY_STOPPING_SHARE = 0.2
# Each stops on another fifth of the patients; their mean is steadier than any one.
NETWORKS = 3
