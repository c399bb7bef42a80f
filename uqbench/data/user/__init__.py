"""Users' own data sets: tables, arrays and folders of images."""
