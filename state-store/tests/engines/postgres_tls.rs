//! The URL's TLS options, against a server that takes nothing but TLS.

use fermata_state_store::engine::PostgresEngine;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::cluster::{Cluster, USER};
use crate::postgres::refusal;
use crate::*;

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// A certificate and its key.
fn issue(authority: &CertifiedIssuer<KeyPair>, name: &str) -> (String, String) {
    let key = KeyPair::generate().unwrap();
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    (params.signed_by(&key, authority).unwrap().pem(), key.serialize_pem())
}

#[tokio::test]
#[ignore = "needs PostgreSQL's initdb"]
async fn each_sslmode_checks_what_libpq_checks() {
    let mut cluster = Cluster::start();
    let file = |name: &str, pem: &str| cluster.put_file(name, pem).display().to_string();
    let ours = authority("ours");
    let (server, client) = (issue(&ours, "localhost"), issue(&ours, USER));
    let (root, stranger) = (file("root", &ours.pem()), file("other", &authority("other").pem()));
    let identity = format!("sslcert={}&sslkey={}", file("crt", &client.0), file("key", &client.1));
    file("data/server.crt", &server.0);
    file("data/server.key", &server.1);
    file("data/pg_hba.conf", "hostssl template1 all all cert\nhostssl all all all scram-sha-256");
    cluster.configure(&format!("ssl = on\nssl_ca_file = '{root}'"));
    cluster.restart();
    let by_address = cluster.url();
    let by_name = by_address.replace("127.0.0.1", "localhost");
    let by_certificate = format!("postgres://{USER}@localhost:{}/template1", cluster.port());

    for url in [
        by_address.clone(),
        format!("{by_address}?sslmode=require&channel_binding=require"),
        format!("{by_address}?sslmode=verify-ca&sslrootcert={root}"),
        format!("{by_name}?sslmode=verify-full&sslrootcert={root}"),
        format!("{by_certificate}?sslmode=verify-full&sslrootcert={root}&{identity}"),
    ] {
        store(&PostgresEngine::connect(&url).await.expect(&url), put("k", 1, "private")).await;
    }
    for (url, cause) in [
        (format!("{by_address}?sslmode=disable"), "no encryption"),
        (format!("{by_address}?sslmode=require&sslrootcert={stranger}"), "UnknownIssuer"),
        (format!("{by_address}?sslmode=verify-ca&sslrootcert={stranger}"), "UnknownIssuer"),
        (format!("{by_address}?sslmode=verify-full&sslrootcert={root}"), "not valid for name"),
        (format!("{by_certificate}?sslmode=require"), "client certificate"),
    ] {
        let error = refusal(&url).await;
        assert!(error.contains(cause), "{url}: {error}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL's initdb"]
async fn a_self_signed_certificate_can_be_its_own_root() {
    let mut cluster = Cluster::start();
    let own = authority("localhost");
    let root = cluster.put_file("data/server.crt", &own.pem());
    let namesake = cluster.put_file("namesake", &authority("localhost").pem());
    cluster.put_file("data/server.key", &own.key().serialize_pem());
    cluster.configure("ssl = on");
    cluster.restart();

    let url = format!("{}?sslmode=verify-ca&sslrootcert=", cluster.url());
    PostgresEngine::connect(&format!("{url}{}", root.display())).await.unwrap();
    let error = refusal(&format!("{url}{}", namesake.display())).await;
    assert!(error.contains("invalid peer certificate"), "{error}");
}
