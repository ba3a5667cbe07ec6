use pgevents::PgEvent;

#[derive(sqlx::FromRow)]
struct Id {
    id: i64,
}

#[derive(sqlx::FromRow, PgEvent)]
struct Orders {
    #[sqlx(flatten)]
    id: Id,
}

fn main() {
    let _ = Orders::STREAM;
}
