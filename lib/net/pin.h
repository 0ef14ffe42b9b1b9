/* Trusting one server's certificate, whoever signed it and whatever names it bears. */
#pragma once

/* The value for HttpAccess.pin, from the first certificate in a PEM text; NULL if there is none. The pin is
 * of the public key, so it outlasts a renewal that keeps the key. */
char *pin_from_certificate(const char *pem);
