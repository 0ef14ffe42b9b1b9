#include "lib/kube/kubeconfig.h"

#include "lib/base/text.h"
#include "lib/yaml/yaml.h"

#include <string.h>
#include <unistd.h>

#define SERVICE_ACCOUNT "/var/run/secrets/kubernetes.io/serviceaccount"
#define BASE64_CHARACTERS G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "+/= \t\r\n"

void kube_secret_set(KubeSecret *secret, const char *text)
{
    g_bytes_unref(secret->bytes);
    secret->bytes = text && *text ? g_bytes_new_take(g_strdup(text), strlen(text)) : NULL;
}

static bool is_given(const KubeSecret *secret)
{
    return secret->bytes || secret->file;
}

/* YAML makes a number of a name or an argument such as 2024. An empty value is as good as none. */
static const char *scalar(json_object *value)
{
    if (!value || json_object_is_type(value, json_type_object) || json_object_is_type(value, json_type_array))
        return NULL;
    return *json_object_get_string(value) ? json_object_get_string(value) : NULL;
}

static int read_text(json_object *object, const char *key, char **ret_text, GError **error)
{
    json_object *value = json_at(object, key);

    if (json_object_is_type(value, json_type_object) || json_object_is_type(value, json_type_array))
        return dw_fail(error, EINVAL, "%s must be text", key);
    *ret_text = g_strdup(scalar(value));
    return 0;
}

static int read_flag(json_object *object, const char *key, bool *ret_flag, GError **error)
{
    g_autofree char *text = NULL;

    if (read_text(object, key, &text, NULL) < 0 ||
        (text && g_ascii_strcasecmp(text, "true") != 0 && g_ascii_strcasecmp(text, "false") != 0))
        return dw_fail(error, EINVAL, "%s must be true or false", key);
    *ret_flag = text && g_ascii_strcasecmp(text, "true") == 0;
    return 0;
}

static int read_path(json_object *object, const char *key, const char *directory, char **ret_path,
                     GError **error)
{
    g_autofree char *path = NULL;

    if (read_text(object, key, &path, error) < 0)
        return -1;
    *ret_path = path ? g_canonicalize_filename(path, directory) : NULL;
    return 0;
}

/* Reads KEY-data or, failing that, KEY. */
static int read_pem(json_object *object, const char *key, const char *directory, KubeSecret *secret,
                    GError **error)
{
    g_autofree char *data_key = g_strconcat(key, "-data", NULL);
    g_autofree char *encoded = NULL;
    size_t length = 0;

    if (read_text(object, data_key, &encoded, error) < 0)
        return -1;
    if (!encoded)
        return read_path(object, key, directory, &secret->file, error);
    if (encoded[strspn(encoded, BASE64_CHARACTERS)])
        return dw_fail(error, EINVAL, "%s is not base64", data_key);
    g_autofree guchar *decoded = g_base64_decode(encoded, &length);
    g_autofree char *pem = g_strndup((const char *)decoded, length);

    if (!pem || !strstr(pem, "-----BEGIN "))
        return dw_fail(error, EINVAL, "%s does not hold PEM data", data_key);
    kube_secret_set(secret, pem);
    return 0;
}

/* The body of the entry of that name in "clusters", "users" or "contexts". */
static json_object *find_entry(json_object *document, const char *kind, const char *name, GError **error)
{
    g_autofree char *plural = g_strconcat(kind, "s", NULL);
    json_object *entries = json_at(document, plural);
    json_object *found = NULL;

    json_each (entry, entries) {
        if (!text_equal(scalar(json_at(entry, "name")), name))
            continue;
        if (found) {
            dw_fail(error, EINVAL, "%s has two entries named \"%s\"", plural, name);
            return NULL;
        }
        found = entry;
    }
    if (!found)
        dw_fail(error, EINVAL, "%s has no entry named \"%s\"", plural, name);
    else if (!json_object_is_type(json_at(found, kind), json_type_object))
        dw_fail(error, EINVAL, "the entry \"%s\" of %s has no mapping \"%s\"", name, plural, kind);
    else
        return json_at(found, kind);
    return NULL;
}

static int set_server(KubeConfig *config, const char *address, GError **error)
{
    g_autofree char *url = g_strconcat(strstr(address, "://") ? "" : "https://", address, NULL);
    g_autoptr(GUri) uri = g_uri_parse(url, G_URI_FLAGS_ENCODED, NULL);
    g_autofree char *printable = text_printable(url);

    if (!uri || !g_uri_get_host(uri) || !*g_uri_get_host(uri) || strchr(url, ' ') ||
        !text_equal(printable, url) || g_uri_get_userinfo(uri) || g_uri_get_query(uri) ||
        g_uri_get_fragment(uri) || !g_strv_contains(WORDS("https", "http"), g_uri_get_scheme(uri)))
        return dw_fail(error, EINVAL, "server must be a URL such as https://HOST:PORT");
    config->server = g_uri_to_string(uri);
    for (size_t length = strlen(config->server); config->server[length - 1] == '/'; length--)
        config->server[length - 1] = '\0';
    return 0;
}

static int read_cluster(KubeConfig *config, json_object *cluster, const char *directory, GError **error)
{
    g_autofree char *server = NULL;

    if (read_text(cluster, "server", &server, error) < 0 ||
        read_text(cluster, "tls-server-name", &config->server_name, error) < 0 ||
        read_text(cluster, "proxy-url", &config->proxy, error) < 0 ||
        read_flag(cluster, "insecure-skip-tls-verify", &config->insecure, error) < 0 ||
        read_pem(cluster, "certificate-authority", directory, &config->authority, error) < 0)
        return -1;
    if (!server)
        return dw_fail(error, EINVAL, "server is missing");
    if (config->insecure && is_given(&config->authority))
        return dw_fail(error, EINVAL, "insecure-skip-tls-verify contradicts certificate-authority");
    if (config->proxy &&
        !g_strv_contains(WORDS("http", "https", "socks5"), g_uri_peek_scheme(config->proxy) ?: ""))
        return dw_fail(error, EINVAL, "proxy-url must begin with http://, https:// or socks5://");
    json_each (entry, json_at(cluster, "extensions"))
        if (!config->exec_config && text_equal(json_text(entry, "name"), "client.authentication.k8s.io/exec"))
            config->exec_config = json_object_get(json_at(entry, "extension"));
    return set_server(config, server, error);
}

static int read_command(KubeExec *exec, json_object *object, const char *directory, GError **error)
{
    g_autoptr(GStrvBuilder) argv = g_strv_builder_new();
    g_autofree char *command = NULL;
    json_object *args = json_at(object, "args");

    if (read_text(object, "command", &command, error) < 0)
        return -1;
    if (!command)
        return dw_fail(error, EINVAL, "command is missing");
    if (args && !json_object_is_type(args, json_type_array))
        return dw_fail(error, EINVAL, "args must be a list");
    /* A bare name is looked up in PATH. */
    g_autofree char *program =
        strchr(command, '/') ? g_canonicalize_filename(command, directory) : g_strdup(command);

    g_strv_builder_add(argv, program);
    json_each (arg, args) {
        if (!scalar(arg) && !json_as_text(arg))
            return dw_fail(error, EINVAL, "args must be a list of text");
        g_strv_builder_add(argv, json_object_get_string(arg));
    }
    exec->argv = g_strv_builder_end(argv);
    return 0;
}

static int read_environment(KubeExec *exec, json_object *variables, GError **error)
{
    g_autoptr(GStrvBuilder) env = g_strv_builder_new();

    if (variables && !json_object_is_type(variables, json_type_array))
        return dw_fail(error, EINVAL, "env must be a list");
    json_each (variable, variables) {
        const char *name = scalar(json_at(variable, "name"));
        const char *value = scalar(json_at(variable, "value"));

        if (!name || strchr(name, '='))
            return dw_fail(error, EINVAL, "each entry of env needs a name, without \"=\"");
        g_strv_builder_add_many(env, name, value ? value : "", NULL);
    }
    exec->env = g_strv_builder_end(env);
    return 0;
}

static int read_exec(KubeExec *exec, json_object *object, const char *directory, GError **error)
{
    if (read_command(exec, object, directory, error) < 0 ||
        read_environment(exec, json_at(object, "env"), error) < 0 ||
        read_text(object, "apiVersion", &exec->api_version, error) < 0 ||
        read_text(object, "installHint", &exec->install_hint, error) < 0 ||
        read_flag(object, "provideClusterInfo", &exec->wants_cluster, error) < 0)
        return -1;
    if (!text_equal(exec->api_version, "client.authentication.k8s.io/v1") &&
        !text_equal(exec->api_version, "client.authentication.k8s.io/v1beta1"))
        return dw_fail(error, ENOTSUP, "apiVersion must be client.authentication.k8s.io/v1 or /v1beta1");
    if (text_equal(json_text(object, "interactiveMode"), "Always"))
        return dw_fail(error, ENOTSUP, "interactiveMode Always is not supported: there is no terminal");
    return 0;
}

static int read_user(KubeConfig *config, json_object *user, const char *directory, GError **error)
{
    /* Ignoring these would sign in as someone other than the file means. */
    static const char *const unsupported[] = { "auth-provider", "username",  "password",     "as",
                                               "as-uid",        "as-groups", "as-user-extra" };
    g_autofree char *token = NULL;

    for (size_t i = 0; i < G_N_ELEMENTS(unsupported); i++) {
        json_object *value = json_at(user, unsupported[i]);

        if (scalar(value) || json_length(value) > 0 ||
            (json_object_is_type(value, json_type_object) && json_object_object_length(value) > 0))
            return dw_fail(error, ENOTSUP, "%s is not supported: use a token, a client certificate or exec",
                           unsupported[i]);
    }
    if (read_text(user, "token", &token, error) < 0 ||
        read_path(user, "tokenFile", directory, &config->token.file, error) < 0 ||
        read_pem(user, "client-certificate", directory, &config->certificate, error) < 0 ||
        read_pem(user, "client-key", directory, &config->key, error) < 0)
        return -1;
    kube_secret_set(&config->token, token ? g_strstrip(token) : NULL);
    if (is_given(&config->certificate) != is_given(&config->key))
        return dw_fail(error, EINVAL, "client-certificate and client-key must be given together");
    /* As with kubectl, a credential that is written down wins over the plugin. */
    if (!json_at(user, "exec") || is_given(&config->token) || is_given(&config->certificate))
        return 0;
    if (read_exec(&config->exec, json_at(user, "exec"), directory, error) < 0) {
        g_prefix_error(error, "exec: ");
        return -1;
    }
    return 0;
}

/* One of the files that make up a kubeconfig. An array of them ends with one that has no directory. */
typedef struct {
    json_object *document;
    char *directory;
} KubeconfigFile;

/* The first file to have the entry wins. If none has it, any will give the right error. */
static const KubeconfigFile *file_with(const KubeconfigFile *files, const char *kind, const char *name)
{
    for (const KubeconfigFile *file = files; file->directory; file++)
        if (find_entry(file->document, kind, name, NULL))
            return file;
    return files;
}

static int read_entry(KubeConfig *config, const KubeconfigFile *files, const char *kind, const char *name,
                      int (*reader)(KubeConfig *, json_object *, const char *, GError **), GError **error)
{
    const KubeconfigFile *file = file_with(files, kind, name);
    json_object *entry = find_entry(file->document, kind, name, error);

    if (!entry)
        return -1;
    if (reader(config, entry, file->directory, error) < 0) {
        g_prefix_error(error, "%s \"%s\": ", kind, name);
        return -1;
    }
    return 0;
}

static KubeConfig *parse_files(const KubeconfigFile *files, const char *current, GError **error)
{
    g_autoptr(KubeConfig) config = g_new0(KubeConfig, 1);

    for (const KubeconfigFile *file = files; !current && file->directory; file++)
        current = scalar(json_at(file->document, "current-context"));
    if (!current) {
        dw_fail(error, EINVAL, "current-context is not set");
        return NULL;
    }
    json_object *context =
        find_entry(file_with(files, "context", current)->document, "context", current, error);
    const char *cluster = scalar(json_at(context, "cluster"));
    const char *user = scalar(json_at(context, "user"));

    if (context && !cluster)
        dw_fail(error, EINVAL, "context \"%s\": cluster is missing", current);
    if (!cluster || read_entry(config, files, "cluster", cluster, read_cluster, error) < 0)
        return NULL;
    /* Credentials are never sent in the clear: plain HTTP is for a proxy that signs in by itself. */
    if (user && g_str_has_prefix(config->server, "https:") &&
        read_entry(config, files, "user", user, read_user, error) < 0)
        return NULL;
    config->namespace = g_strdup(scalar(json_at(context, "namespace")));
    return g_steal_pointer(&config);
}

KubeConfig *kube_config_parse(json_object *document, const char *directory, GError **error)
{
    return parse_files((const KubeconfigFile[]){ { document, (char *)directory }, { 0 } }, NULL, error);
}

static void clear_file(void *data)
{
    KubeconfigFile *file = data;

    json_object_put(file->document);
    g_free(file->directory);
}

static KubeConfig *load_files(const char *const *paths, const char *context, GError **error)
{
    g_autoptr(GArray) files = g_array_new(TRUE, TRUE, sizeof(KubeconfigFile));

    g_array_set_clear_func(files, clear_file);
    for (const char *const *path = paths; *path; path++) {
        g_autoptr(GError) failure = NULL;
        g_autofree char *absolute = g_canonicalize_filename(*path, NULL);
        KubeconfigFile file = { yaml_load_file(*path, &failure), g_path_get_dirname(absolute) };

        g_array_append_val(files, file);
        if (failure) {
            g_propagate_error(error, g_steal_pointer(&failure));
            return NULL;
        }
    }
    g_autofree char *names = g_strjoinv(":", (char **)paths);
    KubeConfig *config = parse_files(&g_array_index(files, KubeconfigFile, 0), context, error);

    if (!config)
        g_prefix_error(error, "%s: ", names);
    return config;
}

KubeConfig *kube_config_find(const char *path, const char *context, GError **error)
{
    if (path)
        return load_files(WORDS(path), context, error);
    const char *variable = g_getenv("KUBECONFIG");
    g_autofree char *places = variable && *variable
                                  ? g_strdup(variable)
                                  : g_build_filename(g_get_home_dir(), ".kube", "config", NULL);
    g_auto(GStrv) names = g_strsplit(places, ":", -1);
    g_autoptr(GPtrArray) present = g_ptr_array_new_null_terminated(1, NULL, TRUE);

    for (char **name = names; *name; name++)
        if (access(*name, F_OK) == 0 || errno != ENOENT)
            g_ptr_array_add(present, *name);
    if (present->len > 0)
        return load_files((const char *const *)present->pdata, context, error);
    if (!context && g_getenv("KUBERNETES_SERVICE_HOST"))
        return kube_config_in_cluster(error);
    dw_fail(error, ENOENT, "there is no kubeconfig at %s: give --kubeconfig, or set KUBECONFIG", places);
    return NULL;
}

KubeConfig *kube_config_in_cluster(GError **error)
{
    g_autoptr(KubeConfig) config = g_new0(KubeConfig, 1);
    const char *host = g_getenv("KUBERNETES_SERVICE_HOST");
    const char *port = g_getenv("KUBERNETES_SERVICE_PORT");

    if (!host || !*host || !port || !*port) {
        dw_fail(error, EINVAL,
                "no kubeconfig was given, and this is not a pod: KUBERNETES_SERVICE_HOST and "
                "KUBERNETES_SERVICE_PORT are not both set");
        return NULL;
    }
    g_autofree char *url = g_strdup_printf(
        strchr(host, ':') && host[0] != '[' ? "https://[%s]:%s" : "https://%s:%s", host, port);

    if (set_server(config, url, NULL) < 0) {
        dw_fail(error, EINVAL, "KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT give the bad URL %s",
                url);
        return NULL;
    }
    config->authority.file = g_strdup(SERVICE_ACCOUNT "/ca.crt");
    config->token.file = g_strdup(SERVICE_ACCOUNT "/token");
    if (g_file_get_contents(SERVICE_ACCOUNT "/namespace", &config->pod_namespace, NULL, NULL))
        (void)g_strstrip(config->pod_namespace);
    return g_steal_pointer(&config);
}

static void clear_secret(KubeSecret *secret)
{
    g_bytes_unref(secret->bytes);
    g_free(secret->file);
}

void kube_config_free(KubeConfig *config)
{
    if (!config)
        return;
    g_free(config->server);
    g_free(config->server_name);
    g_free(config->proxy);
    g_free(config->namespace);
    g_free(config->pod_namespace);
    clear_secret(&config->authority);
    clear_secret(&config->certificate);
    clear_secret(&config->key);
    clear_secret(&config->token);
    g_strfreev(config->exec.argv);
    g_strfreev(config->exec.env);
    g_free(config->exec.api_version);
    g_free(config->exec.install_hint);
    json_object_put(config->exec_config);
    g_free(config);
}
