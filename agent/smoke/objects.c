#include "agent/smoke/objects.h"

#include "agent/doctor/admin.h"
#include "lib/base/text.h"

/* $1 is the device or file, and $2 the run's name, so that what an earlier run wrote cannot pass. Not every
 * filesystem has O_DIRECT. */
static const char script[] =
    "pattern() { yes \"$1\" 2>/dev/null | head -c 1048576; }\n"
    "back() { dd \"if=$1\" bs=4096 count=256 $2 2>/dev/null; }\n"
    "pattern \"$2\" | dd \"of=$1\" bs=4096 iflag=fullblock conv=fsync,notrunc ||\n"
    "    { echo 'cannot write to the volume'; exit 1; }\n"
    "direct=iflag=direct\n"
    "[ -b \"$1\" ] || back \"$1\" $direct >/dev/null || direct=\n"
    "wrote=`pattern \"$2\" | sha256sum` && got=`back \"$1\" $direct | sha256sum` || exit 1\n"
    "[ \"$wrote\" = \"$got\" ] || { echo 'the volume returned other data than was written'; exit 1; }\n"
    "[ -b \"$1\" ] || rm \"$1\"\n"
    "echo 'wrote 1 MiB and read it back'\n";

static void add_labels(json_object *metadata, const SmokeSpec *spec)
{
    json_set_text(json_child(metadata, "labels"), SMOKE_LABEL, spec->name);
}

static json_object *start_object(const SmokeSpec *spec, const char *version, const char *kind)
{
    json_object *object = json_object_new_object();

    json_set_text(object, "apiVersion", version);
    json_set_text(object, "kind", kind);
    json_set_text(json_child(object, "metadata"), "name", spec->name);
    add_labels(json_child(object, "metadata"), spec);
    return object;
}

json_object *smoke_claim(const SmokeSpec *spec)
{
    json_object *claim = start_object(spec, "v1", "PersistentVolumeClaim");
    json_object *claim_spec = json_child(claim, "spec");

    json_set_text(json_child(json_child(claim, "metadata"), "annotations"), SMOKE_PULSE, "0");
    json_set_text(claim_spec, "storageClassName", spec->class);
    json_set_text(claim_spec, "volumeMode", spec->mode);
    json_append_text(json_list(claim_spec, "accessModes"), spec->access_mode);
    json_set_text(json_child(json_child(claim_spec, "resources"), "requests"), "storage", spec->size);
    return claim;
}

static void add_container(json_object *container, const SmokeSpec *spec)
{
    bool block = text_equal(spec->mode, "Block");
    g_autofree char *target = block ? g_strdup("/volume") : g_strconcat("/volume/", spec->name, NULL);
    const char *words[] = { "sh", "-c", script, "smoke", target, spec->name };
    json_object *use = json_append(json_list(container, block ? "volumeDevices" : "volumeMounts"));
    json_object *agent = admin_agent_container(spec->agent);

    json_set_text(container, "name", "smoke");
    json_set_text(container, "image", spec->image);
    if (text_equal(spec->image, json_text(agent, "image")))
        json_set_text(container, "imagePullPolicy", json_text(agent, "imagePullPolicy"));
    for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
        json_append_text(json_list(container, "command"), words[i]);
    json_set_text(container, "terminationMessagePolicy", "FallbackToLogsOnError");
    /* A new device, or the top of a new filesystem, is root's. */
    json_set_number(json_child(container, "securityContext"), "runAsUser", 0);
    json_set_flag(json_child(container, "securityContext"), "allowPrivilegeEscalation", false);
    json_set_text(use, "name", "volume");
    json_set_text(use, block ? "devicePath" : "mountPath", "/volume");
}

static void add_pod(json_object *pod, const SmokeSpec *spec)
{
    json_object *agent = json_at(spec->agent, "spec", "template", "spec");
    json_object *volume = json_append(json_list(pod, "volumes"));

    add_container(json_append(json_list(pod, "containers")), spec);
    json_set_text(volume, "name", "volume");
    json_set_text(json_child(volume, "persistentVolumeClaim"), "claimName", spec->name);
    json_set_text(pod, "restartPolicy", "Never");
    json_set_flag(pod, "automountServiceAccountToken", false);
    json_set_number(pod, "terminationGracePeriodSeconds", 1);
    json_set(pod, "tolerations", json_copy(json_at(agent, "tolerations")));
    if (text_equal(spec->namespace, json_text(spec->agent, "metadata", "namespace")))
        json_set(pod, "imagePullSecrets", json_copy(json_at(agent, "imagePullSecrets")));
}

json_object *smoke_job(const SmokeSpec *spec, const char *claim_uid)
{
    json_object *job = start_object(spec, "batch/v1", "Job");
    json_object *owner = json_append(json_list(json_child(job, "metadata"), "ownerReferences"));
    json_object *template = json_child(json_child(job, "spec"), "template");

    /* So no Job outlasts the claim, by which a later run finds what is left. */
    json_set_text(owner, "apiVersion", "v1");
    json_set_text(owner, "kind", "PersistentVolumeClaim");
    json_set_text(owner, "name", spec->name);
    json_set_text(owner, "uid", claim_uid);
    json_set_number(json_child(job, "spec"), "backoffLimit", 0);
    json_set_number(json_child(job, "spec"), "activeDeadlineSeconds", spec->seconds);
    add_labels(json_child(template, "metadata"), spec);
    /* A mesh's sidecar would keep the Job from ending. */
    json_set_text(json_child(json_child(template, "metadata"), "labels"), "sidecar.istio.io/inject", "false");
    add_pod(json_child(template, "spec"), spec);
    return job;
}

bool smoke_made(json_object *object)
{
    const char *name = json_text(object, "metadata", "name");

    return name && g_str_has_prefix(name, SMOKE_PREFIX) &&
           text_equal(json_text(object, "metadata", "labels", SMOKE_LABEL), name);
}
