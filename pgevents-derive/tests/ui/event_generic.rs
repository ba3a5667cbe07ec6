use pgevents::PgEvent;

#[derive(sqlx::FromRow, PgEvent)]
struct Orders<T> {
    id: T,
}

fn main() {}
