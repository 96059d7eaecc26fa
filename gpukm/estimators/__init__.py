"""scikit-learn faces: parameters and fitted attributes, no arithmetic."""
