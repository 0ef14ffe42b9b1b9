/* An HTTP client on the main loop. It follows no redirects. Over TLS it prefers HTTP/2, so that transfers
 * to one server share a connection. Handlers never run before the call that starts a transfer returns. */
#pragma once

#include "lib/base/error.h"

typedef struct HttpClient HttpClient;
typedef struct HttpTransfer HttpTransfer;

/* All zero means the system's authorities, and the proxy that the environment names. */
typedef struct {
    GBytes *authority;   /* PEM; trusted instead of the system's store */
    GBytes *certificate; /* PEM, with `key` */
    GBytes *key;
    bool insecure;           /* accept any server certificate */
    const char *server_name; /* expected in the server's certificate instead of the URL's host */
    const char *proxy;       /* URL */
    const char *pin;         /* the one certificate to accept, whatever its issuer and names */
    bool by_directory;       /* find the system's authorities by hash, and leave its bundle unread */
} HttpAccess;

/* The value for HttpAccess.pin, from the first certificate in a PEM text; NULL if there is none. The pin is
 * of the public key, so it outlasts a renewal that keeps the key. */
char *pin_from_certificate(const char *pem);

/* Nothing in a request needs to outlive http_start(). */
typedef struct {
    const char *method;
    const char *url;            /* http or https */
    const char *const *headers; /* "Name: value", ending with NULL; may be NULL */
    const char *body;           /* may be NULL */
    HttpAccess access;
    size_t max_body;      /* of a buffered response; more is EMSGSIZE */
    unsigned deadline_ms; /* for the whole transfer; later is ETIMEDOUT */
    unsigned answer_ms;   /* if not 0, an earlier deadline for the response's headers */
    bool once;            /* use a connection of its own: libcurl repeats a request when a kept one breaks */
} HttpRequest;

typedef struct {
    int status;
    unsigned retry_after; /* seconds, or 0 */
    const char *body;     /* ends with a NUL; empty if it was streamed */
    size_t length;
} HttpResponse;

/* Any handler may start and cancel transfers, its own included, or free the client. */
typedef struct {
    /* A 2xx response has begun. May be NULL. */
    void (*opened)(int status, void *data);
    /* If set, the body of a 2xx response comes here piece by piece and is not kept. */
    void (*received)(const char *bytes, size_t length, void *data);
    /* The transfer is gone. Either argument is NULL; a response of any status is not an error. */
    void (*done)(const HttpResponse *response, const GError *error, void *data);
} HttpHandlers;

/* Use one client for each server: one that is slow to accept a connection delays all new transfers. */
HttpClient *http_client_new(void);
/* Cancels every transfer. */
void http_client_free(HttpClient *client);

/* Closes every connection and fails every transfer with ECONNRESET. The client does this by itself when a
 * server lets a deadline pass, because a shared connection that went silent would swallow the retries too. */
void http_client_reset(HttpClient *client);

HttpTransfer *http_start(HttpClient *client, const HttpRequest *request, const HttpHandlers *handlers,
                         void *data);
/* No handler is called afterwards. Accepts NULL. */
void http_cancel(HttpTransfer *transfer);
