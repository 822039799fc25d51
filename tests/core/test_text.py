"""Text from lists, tests and options is made safe before it is printed."""

from pytest_quarantine.core.text import mask_secrets, one_line


def test_a_ci_runner_finds_no_command_in_printed_text():
    line = one_line("::error::a\n::add-mask::b\x1b[31m ##[group]c ##VSO[task]\ud800")
    assert line == ": :error::a ::add-mask::b [31m ## [group]c ##VSO [task]\\ud800"


def test_secrets_are_masked_and_other_values_are_kept():
    assert mask_secrets("--api-token", "abc") == "***"
    assert mask_secrets("DB_PASSWORD", "abc") == "***"
    assert mask_secrets("-o", "secret_key=abc") == "secret_key=***"
    assert mask_secrets("--db", "pg://me:pw@host/db?x=1") == "pg://***@host/db?***"
    assert mask_secrets("--db", "pg://me:a/b#c@host/db") == "pg://***@host/db"
    assert mask_secrets("--db", "host=h password=x port=1") == "host=h password=*** port=1"
    assert mask_secrets("--header", "Authorization: Bearer x==") == "Authorization: ***"
    assert mask_secrets("SHOP_KEY", "0123456789abcdef") == "***"
    assert mask_secrets("--sort-key", "name") == "name"
    assert mask_secrets("--max-tokens", "5") == "5"
    assert mask_secrets("--url", "http://host:80/a@b") == "http://host:80/a@b"
    assert mask_secrets("--keyboard", "us") == "us"
