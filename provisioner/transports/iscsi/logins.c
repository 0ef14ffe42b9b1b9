#include "provisioner/transports/iscsi/logins.h"

#include "lib/base/text.h"

IscsiLogin *iscsi_login_add(IscsiLun *lun, const IscsiLogin *login)
{
    lun->logins = g_renew(IscsiLogin, lun->logins, lun->login_count + 1);
    lun->logins[lun->login_count] =
        (IscsiLogin){ g_strdup(login->portal), login->record, g_strdup(login->boot), login->session };
    return &lun->logins[lun->login_count++];
}

IscsiLun iscsi_lun_copy(const IscsiLun *lun)
{
    IscsiLun copy = { g_strdup(lun->name), g_strdup(lun->target), g_strdupv(lun->portals), lun->number,
                      .multipath = lun->multipath };

    (void)g_strlcpy(copy.naa, lun->naa, NAA_SIZE);
    for (size_t i = 0; i < lun->login_count; i++)
        (void)iscsi_login_add(&copy, &lun->logins[i]);
    return copy;
}

void iscsi_logins_forget(IscsiLun *lun)
{
    for (size_t i = 0; i < lun->login_count; i++) {
        g_free(lun->logins[i].portal);
        g_free(lun->logins[i].boot);
    }
    g_clear_pointer(&lun->logins, g_free);
    lun->login_count = 0;
}

void iscsi_lun_clear(IscsiLun *lun)
{
    iscsi_logins_forget(lun);
    g_free(lun->name);
    g_free(lun->target);
    g_strfreev(lun->portals);
}

IscsiLogin *iscsi_login_find(const IscsiLun *lun, const char *portal)
{
    for (size_t i = 0; i < lun->login_count; i++)
        if (text_equal(lun->logins[i].portal, portal))
            return &lun->logins[i];
    return NULL;
}

IscsiLogin *iscsi_login_at(IscsiLun *lun, const char *portal)
{
    return iscsi_login_find(lun, portal) ?: iscsi_login_add(lun, &(IscsiLogin){ (char *)portal });
}

const Session *iscsi_login_session(const IscsiLogin *login, const char *target, const GPtrArray *sessions,
                                   const char *boot)
{
    if (!login || !login->boot || !text_equal(login->boot, boot))
        return NULL;
    if (login->session == 0)
        return sessions_find(sessions, target, login->portal, NULL);
    const Session *session = sessions_by_id(sessions, login->session);

    return session && text_equal(session->target, target) ? session : NULL;
}

static void portal_free(void *data)
{
    IscsiPortal *portal = data;

    g_free(portal->name);
    g_clear_error(&portal->error);
    g_free(portal);
}

GPtrArray *iscsi_portals_new(char *const *names)
{
    GPtrArray *portals = g_ptr_array_new_with_free_func(portal_free);

    for (; *names; names++)
        g_ptr_array_add(portals, g_memdup2(&(IscsiPortal){ g_strdup(*names) }, sizeof(IscsiPortal)));
    return portals;
}
