// Defined by Django's JavaScript catalog, /translations.js.
declare function gettext(message: string): string;
declare function ngettext(singular: string, plural: string, count: number): string;
declare function interpolate(format: string, values: object, named?: boolean): string;
