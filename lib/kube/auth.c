#include "lib/kube/auth.h"

#include "lib/base/backoff.h"
#include "lib/kube/plugin.h"

#include <string.h>
#include <sys/stat.h>

#define MAX_FILE (1024 * 1024)
/* Files are reread when a request needs them, never on a timer. */
#define REREAD_USEC (10 * G_USEC_PER_SEC)
#define EXPIRY_MARGIN_USEC (10 * G_USEC_PER_SEC)

struct KubeAuth {
    KubeConfig *config;
    void (*ready)(void *data);
    void *data;
    unsigned generation;
    gint64 reread_at;

    KubePlugin *plugin;
    GError *plugin_error; /* of the last run */
    bool rejected;
    gint64 expires;    /* wall clock, or 0 */
    unsigned runs;     /* since the server last accepted a request */
    gint64 not_before; /* keeps a broken plugin from running for every request */
};

static void update(KubeAuth *auth, KubeSecret *secret, const char *text)
{
    if (g_strcmp0(secret->bytes ? g_bytes_get_data(secret->bytes, NULL) : NULL, text) == 0)
        return;
    kube_secret_set(secret, text);
    auth->generation++;
}

static bool is_token(const char *text)
{
    while (g_ascii_isgraph(*text))
        text++;
    return !*text;
}

static int reread(KubeAuth *auth, KubeSecret *secret, GError **error)
{
    bool token = secret == &auth->config->token;
    g_autofree char *content = NULL;
    struct stat st;

    if (!secret->file)
        return 0;
    if (stat(secret->file, &st) < 0)
        return dw_fail_errno(error, errno, "cannot read %s", secret->file);
    if (!S_ISREG(st.st_mode) || st.st_size > MAX_FILE)
        return dw_fail(error, EINVAL, "%s is not a regular file of at most 1 MiB", secret->file);
    if (!g_file_get_contents(secret->file, &content, NULL, error))
        return -1;
    char *text = g_str_has_prefix(content, "\xef\xbb\xbf") ? content + 3 : content;

    if (token && (!*g_strstrip(text) || !is_token(text)))
        return dw_fail(error, EINVAL, "%s does not hold a token", secret->file);
    if (!token && !strstr(text, "-----BEGIN "))
        return dw_fail(error, EINVAL, "%s does not hold PEM data", secret->file);
    update(auth, secret, text);
    return 0;
}

/* A file that is unusable leaves its last content in place: it may be in the middle of a rotation. */
static int reread_all(KubeAuth *auth, GError **error)
{
    KubeConfig *config = auth->config;
    KubeSecret *secrets[] = { &config->token, &config->authority, &config->certificate, &config->key };
    int result = 0;

    auth->reread_at = g_get_monotonic_time() + REREAD_USEC;
    for (size_t i = 0; i < G_N_ELEMENTS(secrets); i++)
        if (reread(auth, secrets[i], result == 0 ? error : NULL) < 0)
            result = -1;
    return result;
}

static void hold_off(KubeAuth *auth)
{
    auth->not_before = g_get_monotonic_time() + backoff_ms(auth->runs, 1000, 30000) * G_TIME_SPAN_MILLISECOND;
}

static void on_plugin_done(const KubeCredential *credential, const GError *error, void *data)
{
    KubeAuth *auth = data;

    auth->plugin = NULL;
    if (error) {
        auth->plugin_error = g_error_copy(error);
    } else {
        gint64 left = credential->expires - g_get_real_time();

        update(auth, &auth->config->token, credential->token);
        update(auth, &auth->config->certificate, credential->certificate);
        update(auth, &auth->config->key, credential->key);
        auth->rejected = false;
        /* One that is expired by our clock still gets a moment: the server's clock decides. */
        auth->expires = !credential->expires ? 0
                        : left > 0           ? credential->expires - MIN(left / 2, EXPIRY_MARGIN_USEC)
                                             : g_get_real_time() + EXPIRY_MARGIN_USEC;
    }
    if (error || auth->runs > 1)
        hold_off(auth);
    auth->ready(auth->data);
}

int kube_auth_prepare(KubeAuth *auth, unsigned plugin_deadline_ms, GError **error)
{
    gint64 now = g_get_monotonic_time();

    if (now >= auth->reread_at)
        (void)reread_all(auth, NULL);
    if (!auth->config->exec.argv)
        return 1;
    bool stale = auth->runs == 0 && !auth->config->token.bytes && !auth->config->certificate.bytes;

    stale = stale || auth->rejected || auth->plugin_error ||
            (auth->expires && g_get_real_time() >= auth->expires);
    if (stale && !auth->plugin && now >= auth->not_before) {
        auth->runs++;
        g_clear_error(&auth->plugin_error);
        auth->plugin =
            kube_plugin_start(auth->config, plugin_deadline_ms, on_plugin_done, auth, &auth->plugin_error);
        if (!auth->plugin)
            hold_off(auth);
    }
    if (auth->plugin_error) {
        g_propagate_error(error, g_error_copy(auth->plugin_error));
        return -1;
    }
    return !auth->plugin;
}

unsigned kube_auth_generation(const KubeAuth *auth)
{
    return auth->generation;
}

void kube_auth_report(KubeAuth *auth, unsigned generation, int status)
{
    if (generation != auth->generation)
        return;
    /* A certificate that is out of date may fail in the handshake, with no status. */
    if (status == 0 || status == 401)
        auth->reread_at = 0;
    if (status == 401) {
        auth->rejected = true;
    } else if (status != 0 && !auth->plugin && !auth->plugin_error) {
        auth->runs = 0;
        auth->not_before = 0;
    }
}

KubeAuth *kube_auth_new(KubeConfig *config, void (*ready)(void *data), void *data, GError **error)
{
    g_autofree KubeAuth *auth = g_new(KubeAuth, 1);

    *auth = (KubeAuth){ .config = config, .ready = ready, .data = data, .generation = 1 };
    if (reread_all(auth, error) < 0)
        return NULL;
    return g_steal_pointer(&auth);
}

void kube_auth_free(KubeAuth *auth)
{
    if (!auth)
        return;
    kube_plugin_cancel(auth->plugin);
    g_clear_error(&auth->plugin_error);
    g_free(auth);
}
