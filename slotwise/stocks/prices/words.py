"""The words that price files use. All but the currencies are in lower case, with no accents or spaces."""

# ruff: noqa: SIM905


def _ranks(*ranks: str) -> dict[str, int]:
    return {name: rank for rank, names in enumerate(ranks) for name in names.split()}


# Where several headers fit, the one from the earlier string wins. Two from the same string are a tie.
HEADERS = {
    "date": _ranks(
        """date dates tradedate tradingdate tradingday tradeday traddt pricedate quotedate businessdate
        marketdate sessiondate exchangedate asofdate datadate dlycaldt dtyyyymmdd dateyyyymmdd yyyymmdd
        datum handelstag handelsdatum kursdatum borsentag seance datedeseance datedecotation fecha data
        datapregao datadopregao dataoperazione dato paivamaara pvm tarih дата ημερομηνια 日期 交易日期 日付
        年月日 날짜 일자""",
        """datetime dateandtime datetimestamp timestamp datumzeit datumuhrzeit dateheure fechahora dataora
        datahora opentime gmttime localtime tsevent chtimestamp""",
        "time day dt tag jour dia giorno dag zeit period unix unixtime unixtimestamp epoch ts t",
    ),
    "open": _ranks(
        """open opening openprice openingprice priceopen pxopen openpx openprc opnpric dlyopen prcod dayopen
        chopeningprice openvalue openindexvalue unadjustedopen openunadjusted rawopen
        eroffnung eroeffnung eroffn eroffnungskurs eroeffnungskurs eroffnungspreis erster ersterkurs
        ouverture ouv ouvert coursdouverture coursouverture prixdouverture premier premiercours
        apertura precioapertura preciodeapertura prezzoapertura prezzodiapertura abrir abertura
        precoabertura precodeabertura preabe openingskoers openingsprijs otwarcie kursotwarcia
        oppning oppningskurs oppen abning aabning abningskurs apning apningskurs avaus avauskurssi
        acilis otevreni nyito deschidere открытие откр ценаоткрытия ανοιγμα
        开盘 开盘价 開盤 開盤價 始値 시가""",
        "first firstprice o",
    ),
    "volume": _ranks(
        # Beside one of these, German and Brazilian exports give the turnover in money as "Volume(n)".
        "stuck stucke stueck stuecke stuckzahl umsatzstuck umsatzstk quantidade quantidadenegociada quatot",
        """volume vol volumes totalvolume tradevolume tradedvolume tradingvolume volumetraded sharevolume
        dayvolume dailyvolume pxvolume dlyvol cshtrd basevolume realvolume unadjustedvolume volumeunadjusted
        sharestraded tradedshares numberofshares noofshares noofshrs tradedquantity tradedqty quantitytraded
        totaltradedquantity totaltradequantity tottrdqty ttltrdqnty ttltradgvol chtottradedqty
        volumen handelsvolumen volumi volumetotale titresechanges nombredetitres titulos titulosnegociados
        wolumen wolumenobrotu volym totalvolym volum volyymi hacim hac objem объем объём ογκος
        成交量 成交股數 出来高 거래량""",
        "quantity qty shares quantite quantita cantidad aantal v",
    ),
    "ticker": _ranks(
        """ticker tickers symbol symbols tickersymbol stocksymbol stockticker tradingsymbol tckrsymb chsymbol
        actsymbol tic sym symbole simbolo symbool kurzel kuerzel tickerkurzel mnemo mnemonic mnemonique
        codneg sembol тикер""",
        """code stockcode securitycode scripcode sccode tscode secid ric epic codigo codice kod ativo papel
        股票代码 代码 コード 銘柄コード 종목코드""",
        "name stock instrument security asset pair nom nombre nome naam nazwa namn navn titolo wertpapier",
        "isin codeisin isincode wkn company companyname stockname securityname instrumentname indexname",
    ),
}

# Words after "Volume" that say what one unit of it stands for.
SCALES = {
    word: scale
    for scale, words in {
        10**3: "000 000s 1000 1000s x1000 k thousand thousands thous tsd tausend milliers miles migliaia",
        10**5: "lakh lakhs lac lacs",
        10**6: "000000 1000000 m mm mn mio mln mill million millions millionen millones milioni milhoes",
        10**7: "cr crore crores",
        10**9: "bn billion billions mrd",
    }.items()
    for word in words.split()
}

CURRENCIES = frozenset(
    """USD EUR GBP GBX GBp JPY CHF CAD AUD NZD CNY RMB HKD SGD INR KRW TWD BRL MXN ARS CLP COP ZAR SEK NOK DKK
    ISK PLN CZK HUF RON BGN TRY RUB UAH ILS SAR AED EGP NGN IDR MYR THB PHP VND PKR USDT Euro
    kr Kr zł Kč Ft Fr SFr Rs Rp RM TL lei руб 円 元 원""".split()
)

NO_VALUE = frozenset(
    """- -- --- – — − . .. ... ? null none nil nan -nan na n/a n.a. n.a n/d n.d. nd n/c n.c. k.a. n.v. s/d
    <na> <null> (null) \\n #n/a #na #nv #n/d #n/b missing undefined""".split()
) | {"", "#n/a n/a", "no data", "not available"}

SUMMARIES = frozenset(
    """total totals subtotal grand sum average avg mean median min max minimum maximum highest lowest count
    rows records number summe gesamt durchschnitt mittelwert anzahl somme moyenne totale totaal suma media
    promedio gemiddelde razem""".split()
)

# A month may be cut to any three or more letters that no other month starts with.
MONTHS = """
    january januar janner jaenner janvier enero gennaio janeiro januari styczen stycznia ocak январь января
    february februar feber fevrier febrero febbraio fevereiro februari luty lutego subat февраль февраля
    march marz maerz mrz mars marzo marco maart mrt marts marzec marca mart март марта
    april avril abril aprile kwiecien kwietnia nisan апрель апреля
    may mai mayo maggio maio mei maj maja mayis маи мая
    june juni juin junio giugno junho czerwiec czerwca haziran июнь июня
    july juli juillet julio luglio julho lipiec lipca temmuz июль июля
    august aout agosto augustus augusti sierpien sierpnia agustos август августа
    september septembre septiembre setiembre settembre setembro wrzesien wrzesnia eylul сентябрь сентября
    october oktober octobre octubre ottobre outubro pazdziernik pazdziernika ekim октябрь октября
    november novembre noviembre novembro listopad listopada kasim ноябрь ноября
    december dezember decembre diciembre dicembre dezembro desember grudzien grudnia aralik декабрь декабря
""".strip().splitlines()

WEEKDAYS = """monday tuesday wednesday thursday friday saturday sunday
    montag dienstag mittwoch donnerstag freitag
    samstag sonntag lundi mardi mercredi jeudi vendredi samedi dimanche lunes martes miercoles jueves viernes
    sabado domingo lunedi martedi mercoledi giovedi venerdi sabato domenica segunda terca quarta quinta sexta
    maandag dinsdag woensdag donderdag vrijdag zaterdag zondag""".split()

DATE_FILLERS = frozenset("st nd rd th er of the de del den feira r г".split())
