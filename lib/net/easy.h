/* Turns an HttpRequest into a libcurl handle. Private to lib/net. */
#pragma once

#include "lib/net/http.h"

#include <curl/curl.h>

/* A handle, and what it points to. */
typedef struct {
    CURL *curl;
    struct curl_slist *headers;
    struct curl_slist *connect_to;
    GBytes *blobs[3];
    char *peer; /* host and port, for messages: the rest of a URL may be secret */
    char detail[CURL_ERROR_SIZE];
} Easy;

/* `easy` starts as zeroes, stays at its address, and needs easy_clear() even after a failure. */
int easy_prepare(Easy *easy, const HttpRequest *request, GError **error);
void easy_clear(Easy *easy);

/* Returns -1. */
int easy_explain(const Easy *easy, CURLcode code, GError **error);
