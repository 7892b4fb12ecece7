"""Classifiers behind one protocol, `adx.methods.protocol.Method`."""
