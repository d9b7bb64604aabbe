"""An evaluation as one HTML page. To add a section, write a module in `sections` and list it in `page.SECTIONS`."""
