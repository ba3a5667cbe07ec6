use pgevents::PgEvent;

#[derive(PgEvent)]
#[sqlx(rename_all = "Title Case")]
struct Orders {
    id: i64,
}

fn main() {}
