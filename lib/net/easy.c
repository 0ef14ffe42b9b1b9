#include "lib/net/easy.h"

#include "lib/base/text.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/sha.h>

#define CONNECT_SECONDS 10L
#define KEEPALIVE_IDLE_SECONDS 30L
#define KEEPALIVE_INTERVAL_SECONDS 5L
#define SEND_BUFFER 16384L

#define SET(easy, option, value) ((void)curl_easy_setopt((easy)->curl, CURLOPT_##option, (value)))

static void set_blob(Easy *easy, size_t slot, CURLoption option, GBytes *bytes)
{
    struct curl_blob blob = { .flags = CURL_BLOB_NOCOPY };

    if (!bytes)
        return;
    easy->blobs[slot] = g_bytes_ref(bytes);
    blob.data = (void *)g_bytes_get_data(bytes, &blob.len);
    (void)curl_easy_setopt(easy->curl, option, &blob);
}

static void set_tls(Easy *easy, const HttpAccess *access)
{
    SET(easy, SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
    /* Otherwise the system's store is trusted too, and takes a megabyte for each connection. */
    if (access->authority || access->insecure || access->pin) {
        SET(easy, CAINFO, NULL);
        SET(easy, CAPATH, NULL);
    }
    if (access->by_directory && curl_version_info(CURLVERSION_NOW)->capath)
        SET(easy, CAINFO, NULL);
    /* libcurl checks a pin even when it verifies nothing else. */
    SET(easy, PINNEDPUBLICKEY, access->pin);
    if (access->insecure || access->pin) {
        SET(easy, SSL_VERIFYPEER, 0L);
        SET(easy, SSL_VERIFYHOST, 0L);
    }
    set_blob(easy, 0, CURLOPT_CAINFO_BLOB, access->authority);
    set_blob(easy, 1, CURLOPT_SSLCERT_BLOB, access->certificate);
    set_blob(easy, 2, CURLOPT_SSLKEY_BLOB, access->key);
    /* OpenSSL would ask the terminal for the password of an encrypted key. */
    SET(easy, KEYPASSWD, "");
}

static bool is_loopback(const char *host)
{
    return g_ascii_strcasecmp(host, "localhost") == 0 || g_str_equal(host, "::1") ||
           (g_hostname_is_ip_address(host) && g_str_has_prefix(host, "127."));
}

/* As Go's clients read the address. Left to itself, libcurl would look up the server's name here and not at a
 * SOCKS proxy, and would expect an HTTP proxy on port 1080. */
static void set_proxy(Easy *easy, const char *address)
{
    const char *scheme = g_uri_peek_scheme(address);
    g_autofree char *remote =
        text_equal(scheme, "socks5") ? g_strconcat("socks5h", address + strlen("socks5"), NULL) : NULL;

    SET(easy, PROXY, remote ?: address);
    SET(easy, NOPROXY, "");
    if (text_equal(scheme, "http"))
        SET(easy, PROXYPORT, 80L); /* a port in the address wins */
}

static int set_url(Easy *easy, const HttpRequest *request, GError **error)
{
    g_autoptr(GUri) uri = g_uri_parse(request->url, G_URI_FLAGS_ENCODED, NULL);

    if (!uri || !g_uri_get_host(uri))
        return dw_fail(error, EINVAL, "the server's address is not a URL");
    const char *address = g_uri_get_host(uri);
    bool tls = g_str_equal(g_uri_get_scheme(uri), "https");
    int port = g_uri_get_port(uri) >= 0 ? g_uri_get_port(uri) : tls ? 443 : 80;

    /* An IPv6 address needs brackets next to a port. */
    easy->peer = g_strdup_printf(strchr(address, ':') ? "[%s]:%d" : "%s:%d", address, port);
    if (request->access.proxy)
        set_proxy(easy, request->access.proxy);
    else if (is_loopback(address))
        SET(easy, PROXY, "");
    if (!tls || !request->access.server_name) {
        SET(easy, URL, request->url);
        return 0;
    }
    /* libcurl verifies the URL's host, so the expected name goes there and the address beside it. */
    g_autofree char *url = g_uri_join(G_URI_FLAGS_ENCODED, "https", NULL, request->access.server_name, port,
                                      g_uri_get_path(uri), g_uri_get_query(uri), NULL);
    g_autofree char *route = g_strconcat("::", easy->peer, NULL);
    g_autofree char *host = g_strconcat("Host: ", easy->peer, NULL);

    easy->connect_to = curl_slist_append(NULL, route);
    easy->headers = curl_slist_append(easy->headers, host);
    SET(easy, CONNECT_TO, easy->connect_to);
    SET(easy, URL, url);
    return 0;
}

int easy_prepare(Easy *easy, const HttpRequest *request, GError **error)
{
    easy->curl = curl_easy_init();
    if (!easy->curl)
        return dw_fail(error, ENOMEM, "libcurl cannot start a transfer");
    if (set_url(easy, request, error) < 0)
        return -1;
    for (const char *const *header = request->headers; header && *header; header++) {
        if (strpbrk(*header, "\r\n"))
            return dw_fail(error, EINVAL, "a header for %s holds a line break", easy->peer);
        easy->headers = curl_slist_append(easy->headers, *header);
    }
    easy->headers = curl_slist_append(easy->headers, "Expect:");
    set_tls(easy, &request->access);
    SET(easy, HTTPHEADER, easy->headers);
    SET(easy, CUSTOMREQUEST, request->method);
    if (request->body)
        SET(easy, COPYPOSTFIELDS, request->body);
    SET(easy, FRESH_CONNECT, (long)request->once);
    SET(easy, FORBID_REUSE, (long)request->once);
    SET(easy, PROTOCOLS_STR, "http,https");
    SET(easy, PATH_AS_IS, 1L);
    SET(easy, USERAGENT, PACKAGE_NAME "/" PACKAGE_VERSION);
    SET(easy, HTTP_VERSION, (long)CURL_HTTP_VERSION_2TLS);
    SET(easy, SUPPRESS_CONNECT_HEADERS, 1L);
    SET(easy, ERRORBUFFER, easy->detail);
    SET(easy, UPLOAD_BUFFERSIZE, SEND_BUFFER);
    SET(easy, CONNECTTIMEOUT, CONNECT_SECONDS);
    SET(easy, TCP_KEEPALIVE, 1L);
    SET(easy, TCP_KEEPIDLE, KEEPALIVE_IDLE_SECONDS);
    SET(easy, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_SECONDS);
    /* By default a connection takes no new transfer two minutes after the last one ended, even while
     * streams keep it open, so every occasional request would add a connection. */
    SET(easy, MAXAGE_CONN, 24L * 3600);
    SET(easy, NOSIGNAL, 1L);
    /* Without this, ending a transfer waits for a name lookup that hangs. */
    SET(easy, QUICK_EXIT, 1L);
    return 0;
}

void easy_clear(Easy *easy)
{
    curl_easy_cleanup(easy->curl);
    curl_slist_free_all(easy->headers);
    curl_slist_free_all(easy->connect_to);
    for (size_t i = 0; i < G_N_ELEMENTS(easy->blobs); i++)
        g_bytes_unref(easy->blobs[i]);
    g_free(easy->peer);
}

int easy_explain(const Easy *easy, CURLcode code, GError **error)
{
    long errnum = 0;

    (void)curl_easy_getinfo(easy->curl, CURLINFO_OS_ERRNO, &errnum);
    /* libcurl's own words quote the address, with its password. */
    if (g_str_has_prefix(easy->detail, "Unsupported proxy"))
        return dw_fail(error, EINVAL, "%s: the proxy's address is malformed or has an unknown scheme",
                       easy->peer);
    if (code == CURLE_COULDNT_CONNECT && errnum != 0)
        return dw_fail_errno(error, (int)errnum, "cannot connect to %s", easy->peer);
    if (code == CURLE_OUT_OF_MEMORY) /* libcurl 7.88 has one code for both */
        return dw_fail(error, EIO, "%s sent a header of more than %d bytes, or memory ran out", easy->peer,
                       CURL_MAX_HTTP_HEADER);
    return dw_fail(error, code == CURLE_OPERATION_TIMEDOUT ? ETIMEDOUT : EIO, "%s: %s", easy->peer,
                   easy->detail[0] ? easy->detail : curl_easy_strerror(code));
}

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
