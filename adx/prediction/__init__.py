"""`adx predict`: apply a trained run to new scans."""
