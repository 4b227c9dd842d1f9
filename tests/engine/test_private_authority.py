"""With the network granted, the certificates that Policy.env names can be read, and no more."""

import pytest
import trustme

from stepbox import Policy, Pool


@pytest.fixture
def authority(tmp_path):
    trustme.CA(organization_name="OfficeCA").cert_pem.write_to_path(str(tmp_path / "ca.pem"))
    (tmp_path / "key.pem").write_text("secret")
    return tmp_path / "ca.pem"


def can_read(session, path):
    return session.run(f"open({str(path)!r}).read()").ok


@pytest.mark.parametrize("network", [True, ["127.0.0.1:8443"], False])
def test_openssl_trusts_it_only_with_the_network(make_session, authority, network):
    session = make_session(policy=Policy(network=network, env={"SSL_CERT_FILE": str(authority)}))
    code = "import ssl\n'OfficeCA' in str(ssl.create_default_context().get_ca_certs())"
    assert session.run(code).value is bool(network)
    assert not can_read(session, authority.with_name("key.pem"))


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT"])
def test_a_clients_own_variable_counts(make_session, authority, variable):
    assert can_read(
        make_session(policy=Policy(network=True, env={variable: str(authority)})), authority
    )


def test_of_a_folder_only_the_hashed_names_are_granted(make_session, authority, tmp_path):
    (tmp_path / "0a1b2c3d.0").symlink_to(authority)
    session = make_session(
        policy=Policy(network=True, env={"SSL_CERT_DIR": f"/no/such:{tmp_path}"})
    )
    assert can_read(session, tmp_path / "0a1b2c3d.0")
    assert not can_read(session, tmp_path / "key.pem")


def test_a_link_that_the_code_puts_in_its_place_grants_nothing(authority, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    named, key = authority.rename(shared / "ca.pem"), tmp_path / "key.pem"
    policy = Policy(network=True, env={"SSL_CERT_FILE": str(named)}, write=[shared])
    with Pool(policy=policy) as pool:
        swap = f"import os\nos.remove({str(named)!r})\nos.symlink({str(key)!r}, {str(named)!r})"
        pool.session().run(swap).raise_for_error()
        assert not can_read(pool.session(), key)
