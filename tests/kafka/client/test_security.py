"""SASL/SCRAM over TLS works with the documented ACLs, and each way of failing says what it is."""

import datetime
import ipaddress
import re
import socket
from typing import NamedTuple

import pytest
from confluent_kafka import admin as kafka
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from bodl.kafka.client.connection import Connection, ConnectionFailed
from bodl_schemas import encode_alert
from harness.cleanup import open_consumer
from harness.commands import bodl
from harness.logs import logged
from tests.helpers import ROOT, alert, create_topic, events, receiver, send, wait_until

PASSWORD = "c0rrect horse#battery"
RESOURCES = {
    "Topic": kafka.ResourceType.TOPIC,
    "Group": kafka.ResourceType.GROUP,
    "Transactional id": kafka.ResourceType.TRANSACTIONAL_ID,
}


class Secured(NamedTuple):
    address: str
    certificate: str
    root: Connection  # Through the plain listener, where everything is allowed.


def write_certificate(folder):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test broker")])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    host = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem = serialization.Encoding.PEM
    certificate = builder.add_extension(host, False).sign(key, hashes.SHA256()).public_bytes(pem)
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (folder / "ca.pem").write_bytes(certificate)
    (folder / "keystore.pem").write_bytes(private + certificate)


@pytest.fixture(scope="module")
def secured(make_module_cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    write_certificate(folder)
    cluster = make_module_cluster(
        listeners={"SECURE": "SASL_SSL"},
        properties={
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": str(folder / "keystore.pem"),
            "sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.secure.scram-sha-512.sasl.jaas.config": (
                "org.apache.kafka.common.security.scram.ScramLoginModule required;"
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        },
    )
    return Secured(cluster.address("SECURE"), str(folder / "ca.pem"), Connection(cluster.bootstrap))


@pytest.fixture
def login(secured, app, tmp_path):
    """Options that sign in as a new user, named after the app, who has no ACL yet."""
    admin = secured.root.admin()
    scram = kafka.ScramCredentialInfo(kafka.ScramMechanism.SCRAM_SHA_512, 4096)
    user = kafka.UserScramCredentialUpsertion(app, scram, PASSWORD.encode())
    admin.alter_user_scram_credentials([user])[app].result(30)
    create_topic(secured.root, f"{app}.events")  # The broker hears of the user before the topic.
    properties = tmp_path / "client.properties"
    properties.write_text(
        f"bootstrap.servers={secured.address}\nsecurity.protocol=SASL_SSL\n"
        f"ssl.ca.location={secured.certificate}\nsasl.mechanism=SCRAM-SHA-512\n"
        f"sasl.username={app}\nsasl.password={PASSWORD}\n"
    )
    return ["-F", properties, "--app", app]


def documented_acls(command):
    """The rows of the table in the docs, as (resource, name, operation)."""
    text = (ROOT / "docs/how-to/operations.md").read_text(encoding="utf-8")
    rows = re.findall(rf"^\| [^|]*`{command}`[^|]* \| ([\w ]+) \| (`.*`) \| (.*) \|$", text, re.M)
    assert rows
    return [
        (resource, name, operation)
        for resource, names, operations in rows
        for name in re.findall("`(.+?)`", names)
        for operation in operations.split(", ")
    ]


def grant(secured, app, acls):
    def binding(resource, name, operation):
        patterns = kafka.ResourcePatternType
        return kafka.AclBinding(
            RESOURCES[resource],
            name.replace("APP", app).removesuffix("*"),
            patterns.PREFIXED if name.endswith("*") else patterns.LITERAL,
            f"User:{app}",
            "*",
            kafka.AclOperation[re.sub(r"(?<=.)([A-Z])", r"_\1", operation).upper()],
            kafka.AclPermissionType.ALLOW,
        )

    admin = secured.root.admin()
    for done in admin.create_acls([binding(*acl) for acl in acls]).values():
        done.result(30)
    anything = (kafka.ResourceType.ANY, None, kafka.ResourcePatternType.ANY, f"User:{app}", None)
    theirs = kafka.AclBindingFilter(*anything, kafka.AclOperation.ANY, kafka.AclPermissionType.ANY)
    wait_until(lambda: len(admin.describe_acls(theirs).result(30)) >= len(acls))


def last_words(outcome):
    assert outcome.code != 0
    assert "Traceback" not in outcome.err
    assert PASSWORD not in outcome.err
    return outcome.err.splitlines()[-1]


def test_a_worker_runs_and_recovers_with_the_documented_acls(secured, app, login):
    grant(secured, app, documented_acls("run"))
    noisy = ("--log-level", "debug", "-X", "debug=conf,security")
    for _ in range(2):
        send(secured.root, f"{app}.events", [*events(50), b"junk"])
        code, _, err = bodl("run", "--stop-at-end", *login, *noisy)
        assert code == 0, err
        assert "sasl.password" in err
        assert PASSWORD not in err
    code, _, err = bodl("state", "rollback", "--yes", *login)
    assert code == 0, err
    plain = ("--bootstrap", secured.root.bootstrap, "--app", app, "--stop-at-end")
    assert len(bodl("tail", "predictions", *plain).out.splitlines()) == 100
    assert len(bodl("tail", "dead-letters", *plain).out.splitlines()) == 2


def test_a_worker_removes_a_dead_member_with_the_documented_acls(secured, app, login):
    grant(secured, app, documented_acls("run"))
    config = {"group.id": app, "group.instance.id": "dead", "session.timeout.ms": 290_000}
    with open_consumer(secured.root.consumer_config(config)) as dead:  # It does not leave.
        dead.subscribe([f"{app}.events"])
        wait_until(lambda: dead.poll(0.05) is not None)
    send(secured.root, f"{app}.events", events(50))
    quick = ("-X", "session.timeout.ms=1000", "-X", "heartbeat.interval.ms=100")
    code, _, err = bodl("run", "--stop-at-end", *login, *quick)
    assert code == 0, err
    assert [it["instance_ids"] for it in logged(err, "members-removed")] == [["dead"]]


def test_a_worker_runs_where_it_may_only_read_and_write(secured, app, login):
    for name in ("predictions", "drift-alerts", "dead-letters"):
        create_topic(secured.root, f"{app}.{name}")
    create_topic(secured.root, f"{app}.state", config={"cleanup.policy": "compact"})
    grant(secured, app, [acl for acl in documented_acls("run") if acl[2] in ("Read", "Write")])
    send(secured.root, f"{app}.events", events(20))
    assert "DescribeConfigs" in last_words(bodl("run", "--stop-at-end", *login))
    code, _, err = bodl("run", "--stop-at-end", "--no-manage-topics", *login)
    assert code == 0, err
    code, out, err = bodl("status", "--json", *login)
    assert '"model_step":20' in out, err


@pytest.mark.parametrize(
    ("withheld", "named"),
    [
        (lambda acl: acl[0] == "Group", "consumer group"),
        (lambda acl: acl[0] == "Transactional id", "transactional id"),
        (lambda acl: acl[1:] == ("APP.events", "Read"), "APP.events"),
        (lambda acl: acl[1:] == ("APP.predictions", "Write"), "APP.predictions"),
        (lambda acl: acl[2] == "Create", "Create"),
    ],
    ids=["group", "transactions", "input", "output", "create"],
)
def test_a_worker_names_the_acl_that_it_lacks(secured, app, login, withheld, named):
    grant(secured, app, [acl for acl in documented_acls("run") if not withheld(acl)])
    send(secured.root, f"{app}.events", events(5))
    message = last_words(bodl("run", "--stop-at-end", *login))
    assert "ACL" in message
    assert named.replace("APP", app) in message


def test_subscribers_name_the_acl_that_they_lack_and_run_with_theirs(secured, app, login):
    create_topic(secured.root, f"{app}.drift-alerts")
    send(secured.root, f"{app}.drift-alerts", [encode_alert(alert(1))])
    acls = documented_acls("alerts")
    with receiver() as (url, posts):
        command = ("alerts", "--webhook", url, "--stop-at-end", *login)
        assert f"Read on the topic {app}.drift-alerts" in last_words(bodl(*command))
        grant(secured, app, [acl for acl in acls if acl[0] == "Topic"])
        assert f"Read on the consumer group {app}.alerts-" in last_words(bodl(*command))
        grant(secured, app, acls)
        assert bodl(*command).code == 0
    assert len(posts) == 1
    assert "at offset 1" in bodl("tail", "alerts", "--stop-at-end", *login).out


def test_status_names_the_acl_that_it_lacks_and_runs_with_its_own(secured, app, login):
    create_topic(secured.root, f"{app}.state", config={"cleanup.policy": "compact"})
    for command in (("status",), ("state", "list")):  # A refusal is not "there is no state".
        assert f"Grant Read on the topic {app}.state" in last_words(bodl(*command, *login))
    grant(secured, app, documented_acls("status"))
    code, out, err = bodl("status", *login)
    assert (code, len(out.splitlines())) == (0, 2), err


def test_forget_says_what_it_is_refused_and_runs_with_its_own_acls(secured, app, login):
    acls = {*documented_acls("run"), *documented_acls("status")}
    grant(secured, app, acls)
    send(secured.root, f"{app}.events", events(5))
    assert bodl("run", "--stop-at-end", "--entity", "user", *login).code == 0
    assert f"on the topic {app}.state.commands" in last_words(bodl("forget", "user=1", *login))
    own = documented_acls("forget")
    some = [it for it in own if it[2] not in ("AlterConfigs", "Delete")]
    for granted, warnings in ((some, 3), (own, 0)):
        grant(secured, app, {*acls, *granted})
        code, out, err = bodl("forget", "user=1", *login)
        assert (code, len(logged(err, "erasure-lingers"))) == (0, warnings), err
        assert ("within 24 hours" in out) == (not warnings)


def test_replay_names_the_acl_that_it_lacks_and_runs_with_its_own(secured, app, login):
    command = ("replay", "sea", "--limit", 5, "--labels-topic", f"{app}.labels", *login)
    assert "ACL" in last_words(bodl(*command))
    grant(secured, app, documented_acls("replay"))
    code, _, err = bodl(*command)
    assert code == 0, err


@pytest.mark.parametrize("command", ["run", "replay sea", "status", "alerts", "state list"])
def test_a_wrong_password_says_so_and_is_not_repeated(login, command):
    outcome = bodl(*command.split(), *login, env={"BODL_X_SASL_PASSWORD": "wrong-s3cret"})
    assert "The login failed" in last_words(outcome)
    assert "wrong-s3cret" not in outcome.err


def test_an_untrusted_certificate_says_so(login, tmp_path):
    write_certificate(tmp_path)
    outcome = bodl("status", *login, "-X", f"ssl.ca.location={tmp_path / 'ca.pem'}")
    assert "TLS failed" in last_words(outcome)


def test_the_wrong_protocol_says_so(secured):
    with pytest.raises(ConnectionFailed, match=r"speaking PLAINTEXT.*security\.protocol"):
        Connection(secured.address).check(timeout_s=2)
    with pytest.raises(ConnectionFailed, match=r"security\.protocol"):
        Connection(secured.root.bootstrap, {"security.protocol": "SSL"}).check(timeout_s=2)


def test_an_unreachable_broker_says_so():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(ConnectionFailed, match=f"Cannot reach Kafka at {address} .*refused"):
            Connection(address).check(timeout_s=1)
