"""The module names in pickles from 0.2.0. Nothing else imports this package."""
