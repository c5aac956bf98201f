"""An HTTP/1.1 client on trio and h11: connection, pool, dialer, proxies and TLS."""
