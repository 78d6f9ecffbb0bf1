__version__ = "0.2.0"

# Of the statistical method. Results and locks that state none were made with version 1.
METHOD_VERSION = 3
