"""One backend for each kind of data, under the interface `DataBackend`."""
