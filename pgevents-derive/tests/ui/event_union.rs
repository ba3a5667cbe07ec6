use pgevents::PgEvent;

#[derive(PgEvent)]
union Orders {
    id: i64,
}

fn main() {}
