/* The HTTP listener: metrics, /ready and /healthz. Handlers run on the main loop. */
#pragma once

#include "lib/base/error.h"

/* Past either of the first two limits, the connection that has gone longest without a request is closed. So
 * clients that stall lose their own place, and never keep a scrape or a probe out. Addresses play no part. */
#define HTTPD_MAX_CONNECTIONS 64
#define HTTPD_MAX_UNSENT_BYTES (4 << 20)
#define HTTPD_REQUEST_BYTES (16 << 10) /* the memory for one request's line and headers */
#define HTTPD_IDLE_SECONDS 10

typedef struct Httpd Httpd;

typedef struct {
    void (*metrics)(GString *out, void *data);
    /* NULL when ready, otherwise a new string that says why not. */
    char *(*unready)(void *data);
} HttpdHandlers;

/* An address is HOST:PORT, [IPV6]:PORT, or :PORT for every address of both families. This checks the form
 * only: the host is not looked up. */
int httpd_check_address(const char *address, GError **error);

/* The path and the handlers are borrowed. */
Httpd *httpd_new(const char *address, const char *metrics_path, const HttpdHandlers *handlers, void *data,
                 GError **error);
void httpd_free(Httpd *httpd);
