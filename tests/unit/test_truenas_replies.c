#include "tests/unit/harness.h"

#include "provisioner/drivers/truenas/zvol.h"

#define SECRET "1-Sup3rSecretKey"

static TruenasConfig config = {
    .address = "nas:443",
    .api_key = SECRET,
    .parent = "p",
    .name_prefix = "",
    .name_suffix = "",
    .portals = (char *[]){ "nas:3260", NULL },
    .zvol_block_size = 16384,
    .block_size = 512,
};

/* With ' for ". */
static json_object *parse(const char *text)
{
    g_autofree char *real = g_strdelimit(g_strdup(text), "'", '"');
    json_object *json = json_parse(real, strlen(real), NULL);

    assert_non_null(json);
    return json;
}

static void test_releases(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *text;
        unsigned release;
    } cases[] = {
        { "TrueNAS-13.0-U6.3", 1300 },      { "TrueNAS-SCALE-24.10.2", 2410 },
        { "TrueNAS-25.04.2.6", 2504 },      { "v26.0.0", 2600 },
        { "TrueNAS-26-BETA.1", 2600 },      { "TrueNAS", 0 },
        { "99999999999999999999999.1", 0 }, { NULL, 0 },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_int_equal(reply_release(cases[i].text), cases[i].release);
}

static void test_each_cause_has_a_name_of_its_own(void **state G_GNUC_UNUSED)
{
    for (int i = 0; i < TRUENAS_ERROR_COUNT; i++)
        for (int j = 0; j < i; j++)
            assert_string_not_equal(truenas_error_name(i), truenas_error_name(j));
}

static void test_rest_causes(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *method;
        int status;
        const char *body, *cause;
    } cases[] = {
        { "a.delete", 422, "{'message':'Target x is in use.','errno':14}", "in_use" },
        { "a.create", 422, "{'m.extent':[{'message':'Extent is already in use.','errno':22}]}", "failed" },
        { "a.delete", 422, "{'null':[{'message':'x does not exist','errno':2}]}", "not_found" },
        { "a.create", 422, "{'t.groups.0.auth':[{'message':'not found','errno':2}]}", "no_group" },
        { "a.query", 400, "The plain HTTP request was sent to HTTPS port", "needs_tls" },
        { "a.query", 429, "", "rate_limited" },
        { "a.query", 504, "<html>", "unreachable" },
        { "a.query", 302, "", "bad_reply" },
        { "a.query", 200, "", "bad_reply" },
        { "a.query", 200, "1,2", "bad_reply" },
        { "a.query", 200, "1],[2", "bad_reply" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GString) body = g_string_new(cases[i].body);
        g_autoptr(GError) error = NULL;
        json_object *result = NULL;

        g_strdelimit(body->str, "'", '"');
        assert_int_equal(reply_from_rest(&config, cases[i].method, cases[i].status, body, &result, &error),
                         -1);
        assert_string_equal(truenas_error_name(error->code), cases[i].cause);
    }
}

static json_object *random_value(GRand *random)
{
    g_autofree char *noise = random_text(random, 400);
    g_autofree char *text = g_strconcat(noise, SECRET, NULL);

    switch (g_rand_int_range(random, 0, 7)) {
    case 0:
        return NULL;
    case 1:
        return json_object_new_int64(g_rand_int_range(random, -2, 40));
    case 2:
        return json_object_new_int64(G_MAXINT64);
    case 3:
        return json_object_new_array();
    case 4:
        return json_object_new_object();
    case 5:
        return json_object_new_string(g_strdelimit(text, "\r\n", ' '));
    default:
        return json_object_new_string(text);
    }
}

/* Replaces about one value in `rarity`, at any depth. */
static void scramble(GRand *random, json_object *json, int rarity)
{
    for (size_t i = 0; i < json_length(json); i++)
        if (g_rand_int_range(random, 0, rarity) == 0)
            (void)json_object_array_put_idx(json, i, random_value(random));
        else
            scramble(random, json_object_array_get_idx(json, i), rarity);
    if (!json_object_is_type(json, json_type_object))
        return;
    json_object_object_foreach (json, key, value)
        if (g_rand_int_range(random, 0, rarity) == 0)
            (void)json_object_object_add(json, key, random_value(random));
        else
            scramble(random, value, rarity);
}

static void test_any_refusal_gives_one_short_line_with_no_secret(void **state G_GNUC_UNUSED)
{
    static const char *const samples[] = {
        "{'error':{'code':-32602,'message':'m','data':{'error':22,'reason':'r','trace':{'formatted':'TRACE'},"
        "'extra':[['a','m',2]]}}}",
        "{'message':'m\\nTRACE','errno':14,'traceback':'TRACE'}",
        "{'a.b':[{'message':'m','errno':22}]}",
    };
    g_autoptr(GRand) random = unit_random();

    for (int round = 0; round < 3000; round++) {
        g_autoptr(json_object) reply = parse(samples[round % 3]);
        g_autoptr(GError) error = NULL;
        json_object *result = NULL;

        scramble(random, reply, 5);
        g_autoptr(GString) body = g_string_new(json_format(reply));

        assert_int_equal(round % 3 ? reply_from_rest(&config, "a.delete", 422, body, &result, &error)
                                   : reply_from_rpc(&config, "a.delete", reply, &result, &error),
                         -1);
        assert_true(strlen(error->message) < 1400 && g_utf8_validate(error->message, -1, NULL));
        assert_true(!strstr(error->message, "1-Sup") && !strstr(error->message, "TRACE"));
        assert_null(strpbrk(error->message, "\r\n\033"));
    }
}

static json_object *sample_tables(void)
{
    g_autofree char *mark = mark_for("p/a");
    g_autofree char *record = zvol_record_format(&(ZvolRecord){ ZVOL_READY, "a", 512 }, "p/a");
    g_autofree char *text = g_strdup_printf(
        "{'zvols':[{'id':'p/"
        "a','type':'VOLUME','volsize':{'rawvalue':'16384'},'volblocksize':{'rawvalue':'512'}}],"
        "'extents':[{'id':1,'name':'a','path':'zvol/p/a','comment':'%s','blocksize':512,'serial':'s',"
        "'naa':'0x6589CFC000000123456789abcdef0123'}],"
        "'targets':[{'id':2,'name':'a','alias':'%s','groups':[{'portal':1,'authmethod':'NONE'}]}],"
        "'mappings':[{'id':3,'target':2,'extent':1,'lunid':0}]}",
        mark, mark);
    json_object *tables = parse(text);
    json_object *zvol = json_object_array_get_idx(json_at(tables, "zvols"), 0);

    json_set_text(json_child(json_child(zvol, "user_properties"), RECORD_PROPERTY), "rawvalue", record);
    return tables;
}

static void test_scrambled_tables_never_give_an_unusable_volume(void **state G_GNUC_UNUSED)
{
    TruenasClient client = { .config = &config, .release = RELEASE(25, 10) };
    g_autoptr(GRand) random = unit_random();
    g_autoptr(json_object) groups = config.groups =
        parse("[{'portal':1,'initiator':null,'authmethod':'NONE'}]");
    g_autoptr(json_object) extent = config.extent = parse("{'blocksize':512,'rpm':'SSD','xen':false}");
    int ready = 0;

    for (int round = 0; round < 3000; round++) {
        g_autoptr(json_object) tables = sample_tables();
        g_autoptr(GError) error = NULL;
        g_auto(Zvol) zvol = { 0 };

        scramble(random, tables, 30);
        const NasInventory inventory = { "iqn.x", json_at(tables, "mappings"), json_at(tables, "targets"),
                                         json_at(tables, "extents"), json_at(tables, "zvols") };
        g_autoptr(TruenasVolume) volume = zvol_find_lun(&client, &inventory, "p/a", &zvol, &error) == 0
                                              ? zvol_describe(&zvol, &error)
                                              : NULL;

        assert_true(!volume != !error);
        if (!volume || volume->state != ZVOL_READY)
            continue;
        ready++;
        assert_string_equal(volume->naa, "6589cfc000000123456789abcdef0123");
        assert_true(g_regex_match_simple("^iqn.x:[-.:\\w]+$", volume->iqn, 0, 0));
        assert_true(volume->size == 16384 && volume->block_size == 512 && volume->lun < 16384);
    }
    assert_in_range(ready, 300, 2700);
}

/* Its marks would go unread too, and it would pass for someone else's. */
static void test_a_zvol_in_another_form_is_a_bad_reply(void **state G_GNUC_UNUSED)
{
    TruenasClient client = { .config = &config, .release = RELEASE(26, 0) };
    g_autoptr(json_object) zvols =
        parse("[{'id':'p/a','type':'VOLUME','volsize':{'raw':'16384'},'volblocksize':{'raw':'512'}}]");
    const NasInventory inventory = { .zvols = zvols };
    g_autoptr(GError) error = NULL;
    g_auto(Zvol) zvol = { 0 };

    assert_int_equal(zvol_locate(&client, &inventory, "p/a", &zvol, &error), -1);
    assert_int_equal(error->code, TRUENAS_ERROR_BAD_REPLY);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_releases),
        cmocka_unit_test(test_each_cause_has_a_name_of_its_own),
        cmocka_unit_test(test_rest_causes),
        cmocka_unit_test(test_any_refusal_gives_one_short_line_with_no_secret),
        cmocka_unit_test(test_scrambled_tables_never_give_an_unusable_volume),
        cmocka_unit_test(test_a_zvol_in_another_form_is_a_bad_reply),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
