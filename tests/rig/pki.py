"""A throwaway certificate authority."""
from .isolation import HOST_ADDRESS, scratch
from .process import run

SERVICE_ADDRESS = "10.96.0.1"
SERVER_NAMES = f"DNS:localhost,IP:127.0.0.1,IP:::1,IP:{HOST_ADDRESS},IP:{SERVICE_ADDRESS}"


class Authority:
    def __init__(self):
        self.directory = scratch("pki")
        self.cert, self.key = self._request("ca", "/CN=rig")

    def issue(self, name, subject, alt_names=None):
        """Returns the paths of a new certificate and of its key."""
        extensions = ["-addext", "basicConstraints=critical,CA:FALSE"]
        if alt_names:
            extensions += ["-addext", f"subjectAltName={alt_names}"]
        return self._request(name, subject, "-CA", self.cert, "-CAkey", self.key, *extensions)

    def _request(self, name, subject, *options):
        cert, key = self.directory / f"{name}.crt", self.directory / f"{name}.key"
        run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc",
            "-days", "7", "-subj", subject, "-out", cert, "-keyout", key, *options)
        return cert, key
