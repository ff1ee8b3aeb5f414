"""Generated exports with the columns of well-known systems."""

import pytest

from recsys.ingest import read_inputs
from recsys.proposal import propose_config
from tests.ingest.reading_files import written
from tests.proposal.exports import json_lines, order_lines, orders, proposed, table

SHOP_EVENTS = ["view", "addtocart", "transaction"]
GA_EVENTS = ["view_item", "add_to_cart", "purchase"]


def mapping(text):
    """`user=a item=b|c` as the keys' columns."""
    pairs = (pair.strip().split("=") for pair in text.split(";"))
    return [
        (key, int(name) if name.isdigit() else name)
        for key, names in pairs
        for name in names.split("|")
    ]


TABLES = {
    "shopify": (
        "Name,Email,Financial Status,Paid at,Fulfillment Status,Total,Created at,Lineitem quantity,"
        "Lineitem name,Lineitem price,Lineitem sku,Billing Name,Billing Zip,Cancelled at,Id",
        lambda x: (
            *(f"#{x.order}", "" if x.guest else x.mail),
            *(
                ["refunded" if x.refunded else "paid", x.at, "fulfilled", 9.5]
                if x.first
                else [""] * 4
            ),
            *(f"{x.at} -0500", x.qty, f"Mug {x.item}", x.price, x.sku, "Kim Lee", x.user, ""),
            x.order if x.first else "",
        ),
        "user=Email; item=Lineitem sku; time=Created at; event=Financial Status;"
        "weight=Lineitem quantity; basket=Name",
    ),
    "woocommerce": (
        "order_item_id,order_id,product_id,variation_id,customer_id,date_created,product_qty,status",
        lambda x: (
            *(x.n, x.order, x.item, 0, 0 if x.guest else x.user, x.at, x.qty),
            "wc-cancelled" if x.refunded else "wc-completed",
        ),
        "user=customer_id; item=product_id; time=date_created; event=status; weight=product_qty;"
        "basket=order_id",
    ),
    "magento": (
        "item_id,order_id,store_id,updated_at,created_at,product_type,weight,sku,name,qty_refunded,"
        "qty_ordered,customer_group_id,customer_email,customer_dob",
        lambda x: (
            *(3 * x.n + x.qty, x.order, 1, x.at, x.at, "simple", x.item % 4, x.sku, "Mug", 0),
            *(x.qty, x.user % 2, x.mail, f"19{x.user + 40}-01-20"),
        ),
        "user=customer_email; item=sku; time=created_at; weight=qty_ordered; basket=order_id",
    ),
    "bigcommerce": (
        "Order ID,Customer ID,Customer Name,Date Shipped,Order Date,Order Status,Total Quantity,"
        "Product Qty,Product Weight,Product SKU,Product Name",
        lambda x: (
            *(x.order, x.user, "Kim Lee", f"{x.at:%d/%m/%Y}", f"{x.at:%d/%m/%Y}"),
            *("Refunded" if x.refunded else "Shipped", 4, x.qty, 2, x.sku, f"Mug {x.item}"),
        ),
        "user=Customer ID; item=Product SKU; time=Order Date; event=Order Status;"
        "weight=Product Qty; basket=Order ID",
    ),
    "square": (
        "Date,Time,Time Zone,Category,Item,Qty,SKU,Gross Sales,Transaction ID,Payment ID,"
        "Device Name,Event Type,Customer ID,Customer Name,Count",
        lambda x: (
            *(x.at.date(), x.at.time(), "Eastern", "Tea", f"Mug {x.item}", x.qty, "", "$3.50"),
            *(f"t{x.order}", f"p{x.order}", "Till", "Refund" if x.refunded else "Payment"),
            *("" if x.guest else f"X{x.user}", "Kim Lee", x.qty),
        ),
        "user=Customer ID; item=Item; time=Date; event=Event Type; weight=Qty;"
        "basket=Transaction ID",
    ),
    "snowplow": (
        "app_id,etl_tstamp,collector_tstamp,event,event_id,user_id,user_ipaddress,domain_userid,"
        "domain_sessionidx,network_userid,page_url,ti_orderid,ti_sku,ti_quantity",
        lambda x: (
            *("web", x.at, x.at, "transaction_item" if x.step else "page_view", f"e{x.n}"),
            *("" if x.guest else x.user, "10.0.0.1", f"d{x.user}", 1, f"n{x.user}", "/a"),
            *([x.order, x.sku, x.qty] if x.step else [""] * 3),
        ),
        "user=user_id|domain_userid; item=ti_sku; time=collector_tstamp; event=event;"
        "weight=ti_quantity; basket=ti_orderid",
    ),
    "personalize": (
        "USER_ID,ITEM_ID,TIMESTAMP,EVENT_TYPE,EVENT_VALUE",
        lambda x: (x.user, x.item, x.epoch, ["click", "watch", "like"][x.step], x.stars),
        "user=USER_ID; item=ITEM_ID; time=TIMESTAMP; event=EVENT_TYPE",
    ),
    "goodreads": (
        "User,Book Id,Title,Author,ISBN,My Rating,Average Rating,Year Published,Date Read,"
        "Date Added,Read Count",
        lambda x: (
            *(x.user, x.item, "A Tale", "Kim Lee", f'="0{x.item:09}"', x.stars, 3.5, 1999),
            *(f"{x.at:%Y/%m/%d}" if x.step else "", f"{x.at:%Y/%m/%d}", x.step),
        ),
        "user=User; item=Book Id; time=Date Added; rating=My Rating",
    ),
    "lastfm": (
        "userID,artistID,weight",
        lambda x: (x.user, x.item, x.n * 7),
        "user=userID; item=artistID; weight=weight",
    ),
    "recbole": (
        "user_id:token,item_id:token,rating:float,timestamp:float",
        lambda x: (x.user, x.item, float(x.stars), float(x.epoch)),
        "user=user_id:token; item=item_id:token; time=timestamp:float; rating=rating:float",
    ),
    "online retail": (
        "InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country",
        lambda x: (
            *(x.order, x.item, "MUG", -x.qty if x.refunded else x.qty),
            *(f"{x.at.month}/{x.at.day}/{x.at:%y %H:%M}", x.price),
            *("" if x.guest else float(x.user), "France"),
        ),
        "user=CustomerID; item=StockCode; time=InvoiceDate; weight=Quantity; basket=InvoiceNo",
    ),
    "instacart": (
        "order_number,order_id,product_id,add_to_cart_order,reordered,user_id,order_dow,"
        "order_hour_of_day,days_since_prior_order",
        lambda x: (x.order % 5, x.order, x.item, x.n % 3, 0, x.user, 2, 14, 7.0),
        "user=user_id; item=product_id; basket=order_id",
    ),
    "retailrocket": (
        "timestamp,visitorid,event,itemid,transactionid",
        lambda x: (
            x.epoch * 1000,
            x.user,
            SHOP_EVENTS[x.step],
            x.item,
            x.order if x.step > 1 else "",
        ),
        "user=visitorid; item=itemid; time=timestamp; event=event; basket=transactionid",
    ),
    "h&m": (
        "t_dat,customer_id,article_id,price,sales_channel_id",
        lambda x: (x.at.date(), f"{x.user:064x}", f"0{x.item + 663713000}", 0.0508, 2),
        "user=customer_id; item=article_id; time=t_dat",
    ),
    "rees46": (
        "event_time,event_type,product_id,category_id,category_code,brand,price,user_id,user_session",
        lambda x: (
            *(f"{x.at} UTC", ["view", "remove_from_cart", "purchase"][x.step], x.item),
            *(x.item % 9, "a.b", "acme", x.price, x.user + 512000000, f"s-{x.order}"),
        ),
        "user=user_id; item=product_id; time=event_time; event=event_type",
    ),
    "steam": (
        "app_id,app_name,review_id,timestamp_created,timestamp_updated,votes_helpful,"
        "weighted_vote_score,comment_count,author.steamid,author.num_reviews,author.last_played",
        lambda x: (x.item, "A Game", x.n, x.epoch, x.epoch, 1, x.n / 999, 1, x.user, 4, x.epoch),
        "user=author.steamid; item=app_id; time=timestamp_created",
    ),
    "german": (
        "Bestellnummer,Lieferdatum,Bestelldatum,Kundennummer,Artikel-Nr.,Artikelbezeichnung,Menge",
        lambda x: (x.order, x.at, f"{x.at:%d.%m.%y}", x.user, x.item, "Tasse", f"{x.qty},5"),
        "user=Kundennummer; item=Artikel-Nr.; time=Bestelldatum; weight=Menge;basket=Bestellnummer",
    ),
    "french": (
        "N° de commande,Date de commande,Prix produit,Référence produit,Code client,Quantité",
        lambda x: (x.order, f"{x.at:%d/%m/%Y}", x.item % 9, x.sku, x.user, x.qty),
        "user=Code client; item=Référence produit; time=Date de commande; weight=Quantité;"
        "basket=N° de commande",
    ),
    "spanish": (
        "id_pedido,fecha_pedido,id_categoria,id_producto,id_cliente,cantidad,valoración",
        lambda x: (x.order, x.at, x.item % 9, x.item, x.user, x.qty, x.stars),
        "user=id_cliente; item=id_producto; time=fecha_pedido; rating=valoración; weight=cantidad;"
        "basket=id_pedido",
    ),
    "returns as a flag": (
        "order_no,customer_no,product_type,sku,is_returned",
        lambda x: (x.order, "guest" if x.guest else x.user, "Watches", x.sku, x.refunded),
        "user=customer_no; item=sku; basket=order_no",
    ),
    "a customer number for each order": (
        "order_id,customer_id,customer_unique_id,order_purchase_timestamp,product_id",
        lambda x: (x.order, f"c{x.order}", f"u{x.user}", x.at, x.item),
        "user=customer_unique_id; item=product_id; time=order_purchase_timestamp; basket=order_id",
    ),
    "an order named like an item": (
        "Bill No,Customer,Itemname,Date",
        lambda x: (x.order, x.user, f"Mug {x.item}", x.at),
        "user=Customer; item=Itemname; time=Date; basket=Bill No",
    ),
    "the one column left": (
        "diner_id,user_id,seen",
        lambda x: (x.item, x.user, x.at),
        "user=user_id; item=diner_id; time=seen",
    ),
    "an order under an unknown name": (
        "doc,customer,sku,at",
        lambda x: (x.order, x.user, x.sku, x.at),
        "user=customer; item=sku; time=at; basket=doc",
    ),
}

WITHOUT_HEADER = {
    "movielens": (lambda x: (x.user, x.item, x.stars, x.epoch), "user=0; item=1; time=3; rating=2"),
    "play counts": (lambda x: (f"{x.user:x}f", x.sku, x.qty), "user=0; item=1; weight=2"),
    "item first": (
        lambda x: (f"B0{x.item:08}", f"A{x.user}X", float(x.stars), x.epoch),
        "user=1; item=0; time=3; rating=2",
    ),
    "with a category": (
        lambda x: (x.user, x.item, 500 + x.item % 9, ["pv", "fav", "buy"][x.step], x.epoch),
        "user=0; item=1; time=4; event=3",
    ),
    "order first": (lambda x: (x.order, x.user, x.item, x.at), "user=1; item=2; time=3"),
    "row numbers": (lambda x: (x.n, x.at, x.user, x.item), "user=2; item=3; time=1"),
    "titles": (
        lambda x: (x.user, f"The Game {x.item}", "play" if x.step else "purchase", x.n / 10, 0),
        "user=0; item=1; event=2",
    ),
}


def analytics_event(x, lines):
    items = [
        {"item_id": each.sku, "item_name": "Mug", "item_list_id": "(not set)"} for each in lines
    ]
    return {
        "event_date": f"{x.at:%Y%m%d}",
        "event_timestamp": str(x.epoch * 10**6),
        "event_name": "page_view" if x.refunded else GA_EVENTS[x.step],
        "event_params": [{"key": "page_title", "value": {"string_value": "Home"}}],
        "event_bundle_sequence_id": x.order,
        "user_id": None if x.guest else str(x.user),
        "user_pseudo_id": f"{x.user}111111111.1700000000",
        "user_first_touch_timestamp": "1600000000000000",
        "ecommerce": {"transaction_id": str(x.order) if x.step == 2 else "(not set)"},
        "items": [] if x.refunded else items,
    }


def track(x, lines):
    products = [{"product_id": each.item, "sku": each.sku, "quantity": each.qty} for each in lines]
    event, properties = [
        ("Product Viewed", {"product_id": x.item, "sku": x.sku}),
        (None, {"path": "/"}),
        ("Order Completed", {"order_id": x.order, "products": products}),
    ][x.step]
    ids = {
        "messageId": f"m{x.n}",
        "anonymousId": f"a{x.user}",
        "userId": None if x.guest else x.user,
    }
    times = dict.fromkeys(["receivedAt", "originalTimestamp", "timestamp"], x.at.isoformat())
    return (
        ids
        | times
        | {"type": "track" if event else "page", "event": event, "properties": properties}
    )


RECORDS = {
    "ga4": (
        analytics_event,
        "user=user_id|user_pseudo_id; item=items.item_id; time=event_timestamp; event=event_name",
    ),
    "segment": (
        track,
        "user=userId|anonymousId; item=properties.product_id|properties.products.product_id;"
        "time=timestamp; event=event; basket=properties.order_id",
    ),
    "amplitude": (
        lambda x, _: (
            {"app": 1, "amplitude_id": x.user, "device_id": f"d{x.user}", "event_id": x.n}
            | {"server_upload_time": str(x.at), "event_time": str(x.at), "session_id": x.epoch}
            | {"user_id": f"u{x.user}", "user_properties": {"plan": "free"}}
            | {"event_type": GA_EVENTS[x.step], "event_properties": {"Product ID": x.item}}
        ),
        "user=user_id; item=event_properties.Product ID; time=event_time; event=event_type",
    ),
    "mixpanel": (
        lambda x, _: {
            "event": "Song Played",
            "properties": {
                "time": x.epoch,
                "distinct_id": x.user,
                "$insert_id": x.n,
                "song_id": x.item,
            },
        },
        "user=properties.distinct_id; item=properties.song_id; time=properties.time; event=event",
    ),
    "amazon": (
        lambda x, _: (
            {"overall": float(x.stars), "reviewTime": f"{x.at:%m %d, %Y}", "reviewerName": "Kim"}
            | {"reviewerID": f"A{x.user}", "asin": x.sku, "unixReviewTime": x.epoch}
        ),
        "user=reviewerID; item=asin; time=unixReviewTime; rating=overall",
    ),
    "stripe": (
        lambda x, lines: {
            "id": f"in_{x.order}",
            "created": x.epoch,
            "customer": f"cus_{x.user}",
            "status": "void" if x.refunded else "paid",
            "lines": {
                "data": [
                    {"id": f"il_{y.n}", "quantity": y.qty, "price": {"product": f"prod_{y.item}"}}
                    for y in lines
                ]
            },
        },
        "user=customer; item=lines.data.price.product; time=created; event=status;"
        "weight=lines.data.quantity; basket=id",
    ),
    "orders with lines": (
        lambda x, lines: {
            "id": x.order,
            "customer": {"id": x.user, "created_at": "2020-01-01"},
            "created_at": str(x.at),
            "line_items": [{"id": y.n, "sku": y.sku, "quantity": y.qty} for y in lines],
        },
        "user=customer.id; item=line_items.sku; time=created_at; weight=line_items.quantity;"
        "basket=id",
    ),
}
SHAPES = TABLES | WITHOUT_HEADER | RECORDS


def export(shape, folder):
    if shape in TABLES:
        text = table(*TABLES[shape][:2]).to_csv(index=False, sep=";" if shape == "german" else ",")
    elif shape in RECORDS:
        text = json_lines(RECORDS[shape][0](*order) for order in orders())
    else:
        rows = map(WITHOUT_HEADER[shape][0], order_lines())
        text = "".join("\t".join(map(str, row)) + "\n" for row in rows)
    return written(folder / ("export.jsonl" if shape in RECORDS else "export.csv"), text)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_columns_are_found(tmp_path, shape):
    config = proposed(export(shape, tmp_path))
    assert config.inputs.interactions.columns.mapped() == mapping(SHAPES[shape][-1])


@pytest.mark.parametrize(
    ("shape", "is_kept"),
    [
        ("shopify", lambda x: not x.guest),
        ("woocommerce", lambda x: not x.guest),
        ("returns as a flag", lambda x: not (x.guest or x.refunded)),
        ("snowplow", lambda x: x.step),
        ("ga4", lambda x: not x.refunded),
        ("stripe", lambda x: True),
    ],
)
def test_only_rows_that_are_no_interactions_are_left_out(spark, tmp_path, shape, is_kept):
    config = proposed(export(shape, tmp_path))
    rows = read_inputs(spark, config.inputs, config.timezone, tmp_path / "read").interactions
    assert len(rows.collect()) == sum(bool(is_kept(line)) for line in order_lines())


@pytest.mark.parametrize(
    ("header", "row", "key", "candidates"),
    [
        ("order_id,sku,date", lambda x: (x.order, x.sku, x.at), "user", "none"),
        ("Name,Email,Created at", lambda x: (f"#{x.order}", x.mail, x.at), "item", "none"),
        ("user,messageId,event_date", lambda x: (x.user, x.n * 7 % 997, x.at), "item", "messageId"),
        ("user,order_item_id", lambda x: (x.user, x.n), "item", "none"),
        ("user,anonymousId", lambda x: (x.user, x.item), "item", "anonymousId"),
        ("user,store_id,total", lambda x: (x.user, x.n % 4, x.price), "item", "store_id"),
        ("user,tongue,text", lambda x: (x.user, x.n % 5, "la " * 99), "item", "tongue"),
        ("user,item_id,order_id", lambda x: (x.user, 3 * x.n, x.order), "item", "item_id"),
        ("asiakas,tuote", lambda x: (x.user, x.item), "user", "asiakas, tuote"),
        ("user_id,buyer_id,sku", lambda x: (x.n % 9, x.user, x.sku), "user", "user_id, buyer_id"),
    ],
)
def test_what_the_data_does_not_settle_is_left_blank(tmp_path, header, row, key, candidates):
    file = written(tmp_path / "a.csv", table(header, row).to_csv(index=False))
    blank = propose_config(file).blanks[f"inputs.interactions.columns.{key}"]
    assert blank.endswith(f"Candidates: {candidates}")
