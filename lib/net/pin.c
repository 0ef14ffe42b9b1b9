#include "lib/net/pin.h"

#include <glib.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/sha.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(BIO, BIO_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(X509, X509_free)

char *pin_from_certificate(const char *pem)
{
    g_autoptr(BIO) source = BIO_new_mem_buf(pem, -1);
    /* With no password given, OpenSSL would ask the terminal for one. */
    g_autoptr(X509) certificate = source ? PEM_read_bio_X509(source, NULL, NULL, "") : NULL;
    unsigned char *key = NULL, digest[SHA256_DIGEST_LENGTH];
    int length = certificate ? i2d_X509_PUBKEY(X509_get_X509_PUBKEY(certificate), &key) : 0;

    if (length <= 0) {
        ERR_clear_error();
        return NULL;
    }
    (void)SHA256(key, (size_t)length, digest);
    OPENSSL_free(key);
    g_autofree char *encoded = g_base64_encode(digest, sizeof(digest));

    return g_strconcat("sha256//", encoded, NULL);
}
