use pgevents::PgMessage;

#[derive(PgMessage)]
#[pg_message(topic = "orders")]
union Shipped {
    order_id: i64,
}

fn main() {}
