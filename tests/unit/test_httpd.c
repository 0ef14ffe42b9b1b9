/* Runs in a network namespace of its own, so it needs root. */
#include "tests/unit/harness.h"

#include "lib/daemon/httpd.h"

#include <net/if.h>
#include <netdb.h>
#include <sys/ioctl.h>

#define LAST " HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n"
#define KEEP " HTTP/1.1\r\nHost: test\r\n\r\n"

static Httpd *httpd;
static const char *unready_reason;
static size_t padding;
static int scrapes;

static void metrics(GString *out, void *data G_GNUC_UNUSED)
{
    g_autofree char *blank = g_strnfill(padding, '\n');

    g_string_append(out, blank);
    g_string_append(out, "up 1\n");
    scrapes++;
}

static char *unready(void *data G_GNUC_UNUSED)
{
    return g_strdup(unready_reason);
}

static const HttpdHandlers handlers = { metrics, unready };

static int stop(void **state G_GNUC_UNUSED)
{
    g_clear_pointer(&httpd, httpd_free);
    return 0;
}

static void restart(const char *address, const char *metrics_path)
{
    (void)stop(NULL);
    httpd = httpd_new(address, metrics_path, &handlers, NULL, NULL);
    assert_non_null(httpd);
}

static int start(void **state G_GNUC_UNUSED)
{
    unready_reason = NULL;
    padding = 0;
    scrapes = 0;
    restart("127.0.0.1:0", "/metrics");
    return 0;
}

/* The kernel chose it, and the server's is the only socket here that listens. */
static char *server_port(void)
{
    for (int fd = 0; fd < FD_SETSIZE; fd++) {
        struct sockaddr_storage address;
        char port[NI_MAXSERV];
        int listens = 0;
        socklen_t size = sizeof(address), flag_size = sizeof(listens);

        if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &flag_size) == 0 && listens &&
            getsockname(fd, (struct sockaddr *)&address, &size) == 0 &&
            getnameinfo((struct sockaddr *)&address, size, NULL, 0, port, sizeof(port), NI_NUMERICSERV) == 0)
            return g_strdup(port);
    }
    return NULL;
}

static int dial(const char *host)
{
    const struct addrinfo hints = { .ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM };
    g_autofree char *port = server_port();
    struct addrinfo *found;

    assert_int_equal(getaddrinfo(host, port, &hints, &found), 0);
    int fd = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (connect(fd, found->ai_addr, found->ai_addrlen) < 0)
        dw_close(&fd);
    freeaddrinfo(found);
    return fd;
}

static int begin(const char *request)
{
    int fd = dial("127.0.0.1");

    send_text(fd, request);
    return fd;
}

static void expect_from(int fd, const char *status, const char *header, const char *body)
{
    g_autofree char *reply = receive_all(fd);

    dw_close(&fd);
    if (!g_str_has_prefix(reply, "HTTP/1.1 ") || !g_str_has_prefix(reply + strlen("HTTP/1.1 "), status))
        fail_msg("expected %s, got \"%.200s\"", status, reply);
    assert_contains(reply, header);
    g_auto(GStrv) parts = g_strsplit(reply, "\r\n\r\n", 2);

    if (body)
        assert_string_equal(parts[1], body);
}

static void expect(const char *request, const char *status, const char *header, const char *body)
{
    expect_from(begin(request), status, header, body);
}

static void test_routes(void **state G_GNUC_UNUSED)
{
    expect("GET /metrics?a=b" LAST, "200", "Content-Type: text/plain; version=0.0.4", "up 1\n");
    expect("HEAD /metrics" LAST, "200", "Content-Length: 5", "");
    expect("GET /ready" LAST, "200", "text/plain", "ok");
    unready_reason = "no API server";
    expect("GET /ready" LAST, "500", "text/plain", "no API server");
    expect("GET /healthz HTTP/1.0\r\n\r\n", "200", "text/plain", "ok");
    expect("GET /metrics/" LAST, "404", "text/plain", NULL);
    restart("127.0.0.1:0", "/");
    expect("GET /metrics" LAST, "200", "", "up 1\n");
    expect("GET /healthz" LAST, "200", "", "ok");
}

static void test_bad_requests_reach_no_handler(void **state G_GNUC_UNUSED)
{
    g_autofree char *filler = g_strnfill(HTTPD_REQUEST_BYTES, 'x');
    g_autofree char *long_path = g_strdup_printf("GET /metrics?%s" KEEP, filler);
    g_autofree char *long_header = g_strdup_printf("GET /metrics HTTP/1.1\r\nA: %s\r\n\r\n", filler);
    g_autofree char *token = g_strdup_printf("GET /ready HTTP/1.0\r\nAuthorization: %.8000s\r\n\r\n", filler);

    expect("POST /metrics" KEEP, "405", "Allow: GET, HEAD", NULL);
    expect("GET /metrics HTTP/1.1\r\nHost: a\r\nContent-Length: 999999999\r\n\r\n", "413", "", NULL);
    expect("GET /metrics HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n", "413", "", NULL);
    expect(long_path, "414", "", NULL);
    expect(long_header, "431", "", NULL);
    expect(token, "200", "", "ok");
    assert_int_equal(scrapes, 0);
}

static void test_a_connection_serves_many_requests_and_is_not_inherited(void **state G_GNUC_UNUSED)
{
    (void)stop(NULL);
    int inheritable = count_inheritable_fds();

    (void)start(NULL);
    int fd = begin("GET /metrics" KEEP);

    run_until(scrapes == 1);
    assert_int_equal(count_inheritable_fds(), inheritable);
    send_text(fd, "GET /metrics" LAST);
    expect_from(fd, "200", "", NULL);
    assert_int_equal(scrapes, 2);
}

static void test_scrapes_that_arrive_together_are_rendered_once(void **state G_GNUC_UNUSED)
{
    int clients[20];

    for (size_t i = 0; i < G_N_ELEMENTS(clients); i++)
        clients[i] = begin("GET ");
    expect("GET /healthz" LAST, "200", "", "ok"); /* by now all are accepted */
    for (size_t i = 0; i < G_N_ELEMENTS(clients); i++)
        send_text(clients[i], "/metrics" LAST);
    for (size_t i = 0; i < G_N_ELEMENTS(clients); i++)
        expect_from(clients[i], "200", "", "up 1\n");
    /* One, unless the kernel was late with some of the requests. */
    assert_in_range(scrapes, 1, G_N_ELEMENTS(clients) / 2);
}

static void test_stalled_clients_lose_their_own_place(void **state G_GNUC_UNUSED)
{
    g_autoptr(GString) ignored = g_string_new(NULL);
    int stalled[3 * HTTPD_MAX_CONNECTIONS];
    const int count = G_N_ELEMENTS(stalled);

    for (int i = 0; i < count; i++)
        stalled[i] = begin(i % 2 ? "GET /metrics HTTP/1.1\r\nHo" : "G");
    expect("GET /metrics" LAST, "200", "", "up 1\n");
    /* Had the scrape waited for idle clients to time out, the newest would be gone as well. */
    assert_false(receive_some(stalled[count - 1], ignored));
    for (int i = 0; i <= count - HTTPD_MAX_CONNECTIONS; i++)
        assert_true(receive_some(stalled[i], ignored));
    for (int i = 0; i < count; i++)
        dw_close(&stalled[i]);
    expect("GET /healthz" LAST, "200", "", "ok");
}

static void crowd_in(int *clients, size_t count)
{
    for (size_t i = 0; i < count; i++)
        clients[i] = begin("G");
    expect("GET /healthz" LAST, "200", "", "ok"); /* by now all have been accepted */
}

static void test_a_crowd_pushes_no_scrape_out_before_its_request_or_in_its_answer(void **state G_GNUC_UNUSED)
{
    int crowd[2][2 * HTTPD_MAX_CONNECTIONS];
    dw_autoclose int scraper = begin("");

    padding = HTTPD_MAX_UNSENT_BYTES - 4096;
    crowd_in(crowd[0], G_N_ELEMENTS(crowd[0]));
    send_text(scraper, "GET /metrics" LAST);
    run_until(scrapes == 1);
    crowd_in(crowd[1], G_N_ELEMENTS(crowd[1]));
    g_autofree char *answer = receive_all(scraper);

    assert_true(g_str_has_suffix(answer, "up 1\n"));
    for (size_t i = 0; i < G_N_ELEMENTS(crowd[0]); i++) {
        dw_close(&crowd[0][i]);
        dw_close(&crowd[1][i]);
    }
}

static void test_unread_answers_do_not_pile_up(void **state G_GNUC_UNUSED)
{
    padding = 2 * HTTPD_MAX_UNSENT_BYTES;
    dw_autoclose int first = begin("GET /metrics" LAST);

    run_until(scrapes == 1);
    dw_autoclose int second = begin("GET /metrics" LAST);

    run_until(scrapes == 2);
    g_autofree char *cut = receive_all(first);
    g_autofree char *whole = receive_all(second);

    assert_true(strlen(cut) < padding);
    assert_true(g_str_has_suffix(whole, "up 1\n"));
}

static void test_an_idle_client_is_closed_and_an_idle_server_sleeps(void **state G_GNUC_UNUSED)
{
    gint64 started = g_get_monotonic_time();

    assert_int_equal(loop_timeout_ms(), -1);
    dw_autoclose int fd = begin("GET /met");

    assert_text(receive_all(fd), "");
    assert_true(g_get_monotonic_time() - started > (HTTPD_IDLE_SECONDS - 1) * G_TIME_SPAN_SECOND);
    run_until(loop_timeout_ms() == -1 && !g_main_context_pending(NULL));
}

static bool answers_at(const char *host)
{
    int fd = dial(host);

    if (fd < 0)
        return false;
    send_text(fd, "GET /healthz" LAST);
    expect_from(fd, "200", "", "ok");
    return true;
}

static void test_addresses(void **state G_GNUC_UNUSED)
{
    static const char *const bad[] = {
        "", "8080", ":", ":65536", ":-1", ":http", ":80 ", "::1:80", "[::1]", "[::1:80", "http://localhost:80"
    };
    bool has_ipv6 = g_file_test("/proc/net/if_inet6", G_FILE_TEST_EXISTS);
    GError *error = NULL;

    restart(":8080", "/metrics");
    assert_true(answers_at("127.0.0.2"));
    assert_int_equal(answers_at("::1"), has_ipv6);
    assert_null(httpd_new("127.0.0.1:8080", "/metrics", &handlers, NULL, &error));
    assert_error(&error, EADDRINUSE, "cannot listen on 127.0.0.1:8080");
    restart("localhost:8080", "/metrics");
    assert_true(answers_at("127.0.0.1"));
    assert_false(answers_at("127.0.0.2"));
    restart(has_ipv6 ? "[::1]:8080" : "127.0.0.2:8080", "/metrics");
    assert_int_equal(answers_at("::1"), has_ipv6);
    assert_false(answers_at("127.0.0.1"));
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++) {
        assert_int_equal(httpd_check_address(bad[i], &error), -1);
        assert_error(&error, EINVAL, "is not an address");
    }
}

static int enter_private_network(void **state G_GNUC_UNUSED)
{
    struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };

    assert_return_code(unshare(CLONE_NEWNET), errno);
    dw_autoclose int fd = socket(AF_INET, SOCK_DGRAM, 0);

    return ioctl(fd, SIOCSIFFLAGS, &loopback);
}

#define served_test(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        served_test(test_routes),
        served_test(test_bad_requests_reach_no_handler),
        served_test(test_a_connection_serves_many_requests_and_is_not_inherited),
        served_test(test_scrapes_that_arrive_together_are_rendered_once),
        served_test(test_stalled_clients_lose_their_own_place),
        served_test(test_a_crowd_pushes_no_scrape_out_before_its_request_or_in_its_answer),
        served_test(test_unread_answers_do_not_pile_up),
        served_test(test_an_idle_client_is_closed_and_an_idle_server_sleeps),
        served_test(test_addresses),
    };

    return cmocka_run_group_tests(tests, enter_private_network, NULL);
}
