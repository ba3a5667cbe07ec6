use pgevents::PgEvent;

#[derive(PgEvent)]
enum Orders {
    Open,
}

fn main() {}
