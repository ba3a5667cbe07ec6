//! Finding and reaching the database.

use std::process::Command;

use pgevents_testdb::{Database, Proxy, Server};

use crate::binary::{Run, pgevents};
use crate::project::{Project, assert_has};
use crate::shop::Shop;

fn status_in(folder: &Project, args: &[&str]) -> Command {
    let mut command = pgevents(&["status"]);
    command.args(args).current_dir(folder.path(""));
    command
}

#[tokio::test]
async fn dotenv_is_read_however_it_was_saved() {
    let (shop, folder) = (Shop::new().await, Project::empty());
    let url = shop.db.url();
    for text in [
        format!("DATABASE_URL={url}"),
        format!("\u{feff}DATABASE_URL={url}\r\nOTHER=1\r\n"),
        format!("# local\r\n\r\nexport DATABASE_URL = \"{url}\"  # scratch\r\n"),
    ] {
        folder.write(".env", &text);
        assert_has(&status_in(&folder, &[]).exits(0).stdout, "public.orders");
    }
    folder.write("src/main.rs", "");
    status_in(&folder, &[])
        .current_dir(folder.path("src"))
        .exits(0);
    let output = status_in(&folder, &["--no-dotenv"]).exits(1);
    assert_has(&output.stderr, "set DATABASE_URL");
}

#[tokio::test]
async fn the_option_beats_the_environment_which_beats_dotenv() {
    let (shop, folder) = (Shop::new().await, Project::empty());
    let url = shop.db.url();
    folder.write(".env", "DATABASE_URL=wrong\n");
    status_in(&folder, &[]).env("DATABASE_URL", url).exits(0);
    status_in(&folder, &["-D", url])
        .env("DATABASE_URL", "wrong")
        .exits(0);

    folder.write("sqlx.toml", "[common]\ndatabase-url-var = \"SHOP_URL\"\n");
    assert_has(&status_in(&folder, &[]).exits(1).stderr, "set SHOP_URL");
    status_in(&folder, &[]).env("SHOP_URL", url).exits(0);
}

#[tokio::test]
async fn no_error_shows_a_password() {
    let (shop, folder) = (Shop::new().await, Project::empty());
    let check = |command: &mut Command, status, cause| {
        let output = command.exits(status);
        assert_has(&output.stderr, cause);
        let printed = output.stdout + &output.stderr;
        assert!(!printed.contains("hunter2"), "{printed}");
    };
    let wrong = shop.db.as_role("no_such_role", "hunter2").unwrap();
    for (url, cause) in [
        (wrong.url(), "no_such_role"),
        ("postgres://me:hunter2@localhost:port/shop", "invalid port"),
        ("postgres://me:hunter2/x@localhost/shop", "percent-encode"),
        ("postgres://me:12/hunter2@localhost/shop", "percent-encode"),
        ("postgres://me:x@hunter2?y@localhost/shop", "percent-encode"),
        ("mysql://me:hunter2@localhost/shop", "not a PostgreSQL URL"),
        ("me:hunter2@localhost/shop", "not a PostgreSQL URL"),
        ("host=localhost password=hunter2", "write it as postgres://"),
    ] {
        check(&mut status_in(&folder, &["-D", url]), 1, cause);
    }
    check(&mut status_in(&folder, &[wrong.url()]), 2, "unexpected");
    check(&mut shop.command(&["tail", wrong.url()]), 1, "no stream");
    folder.write(".env", "DATABASE_URL=\"postgres://me:hunter2@localhost\n");
    check(&mut status_in(&folder, &[]), 1, "cannot read .env");
}

#[tokio::test]
async fn a_server_that_never_answers_is_given_up_on() {
    let db = Database::fresh().await.unwrap();
    let proxy = Proxy::start(&db).unwrap();
    proxy.freeze();
    let frozen = db.via(proxy.port()).unwrap();
    let output = pgevents(&["status", "--connect-timeout=1", "-D", frozen.url()]).exits(1);
    assert_has(&output.stderr, "no answer within 1s");
}

#[tokio::test]
async fn tls_is_spoken_and_verified_and_a_stopped_server_is_named() {
    let mut server = Server::builder().start().unwrap();
    let shop = Shop::install(server.database().await.unwrap()).await;
    let status = |mode| pgevents(&["status", "-D", &format!("{}?sslmode={mode}", shop.db.url())]);
    assert_has(&status("require").exits(1).stderr, "TLS");

    // The server makes the key itself, since it has to own the file.
    let certify = "COPY (SELECT WHERE false) TO PROGRAM 'openssl req -x509 -newkey rsa:2048 -nodes \
                   -subj /CN=localhost -keyout server.key -out server.crt'";
    for sql in [certify, "ALTER SYSTEM SET ssl = on"] {
        server.superuser().execute(sql).await.unwrap();
    }
    server.stop().unwrap();
    let refused = status("require").exits(1).stderr;
    assert_has(
        &refused,
        &format!("127.0.0.1:{}: Connection refused", server.port()),
    );
    server.start().unwrap();
    assert_has(&status("require").exits(0).stdout, "healthy");
    assert_has(&status("verify-full").exits(1).stderr, "certificate");
}

#[tokio::test]
async fn a_database_without_the_schema_says_how_to_install_it() {
    let shop = Shop::empty(Database::fresh().await.unwrap()).await;
    for args in [
        "status",
        "tail",
        "repair",
        "consumers list",
        "dlq list",
        "schedule list",
    ] {
        let args: Vec<_> = args.split(' ').collect();
        assert_has(&shop.fail(&args).stderr, "sqlx migrate run");
    }
}
