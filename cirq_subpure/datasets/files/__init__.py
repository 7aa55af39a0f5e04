"""Reading what users saved: text, sheets, arrays and folders of images."""
