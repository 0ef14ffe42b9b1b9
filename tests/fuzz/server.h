/* Stands in for the transport of the storage APIs: the linker puts it in place of lib/net's blocking calls.
 *
 * A script has a reply on each line: a pattern, a status and a body, with a space between them. Lines that
 * begin with a space go on with the body. A request, as "GET:/path?query", "GET:/path{body}" or
 * "RPC:message", goes to the first pattern that matches. Replies with the same pattern are given in turn, and
 * the last is repeated. */
#pragma once

void server_start(const char *script);
void server_stop(void);
